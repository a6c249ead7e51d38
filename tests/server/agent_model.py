"""A scripted model for a tool loop: it thinks, asks for the weather, and answers from the result.

It opens its JSON and its last call with chatter, so those pass only under a constraint.
"""

import tempfile
from contextlib import ExitStack
from pathlib import Path

from scripted_model import write_scripted_model
from server_case import Server, ServerCase, serving

TEMPLATE = Path(__file__).with_name("agent_template.jinja")
QUESTION = "Is it raining in Oslo?"
JSON_QUESTION = "Is it raining in Oslo? Answer in JSON."
THOUGHT = "I need the weather."
ANSWER = "It is raining."
FORECAST = {"city": "Oslo", "raining": True}
CITY = {
    "type": "object",
    "properties": {"city": {"type": "string"}},
    "required": ["city"],
    "additionalProperties": False,
}
CHATTER = ["Sure! ", "Done. ", "Here. "]
SCRIPTS = {
    "A": [
        *("<think>I need", " the weather.</think>\n", '<tool_call>\n{"name": "weather", '),
        *('"arguments": {"city": "Os', 'lo"', "}}\n</tool_call>"),
    ],
    "B": ["It is", " raining."],
    "C": ["Sure! ", '{"city": "Oslo", ', '"raining": true}'],
    "D": [
        *("Done. ", '<tool_call>\n{"name": "final_result", "arguments": {"city": "Oslo"'),
        ', "raining": true}}\n</tool_call>',
    ],
    "E": [
        *("Here. ", '<tool_call>\n{"name": "Forecast", "arguments": {"city": "Oslo", '),
        '"raining": true}}\n</tool_call>',
    ],
    "!": ["That is not the result of my call."],
}


class AgentCase(ServerCase):
    stack: ExitStack
    server: Server

    @classmethod
    def setUpClass(cls) -> None:
        cls.stack = ExitStack()
        cls.addClassCleanup(cls.stack.close)
        folder = Path(cls.stack.enter_context(tempfile.TemporaryDirectory()), "model")
        write_scripted_model(folder, SCRIPTS, skippable=CHATTER)
        (folder / "chat_template.jinja").write_text(TEMPLATE.read_text())
        cls.server = cls.stack.enter_context(serving(folder))
