"""Whole tool loops through common SDKs, as they are when only their base URL is set."""

import asyncio
import importlib
import json
import os
import sys

from agent_model import ANSWER, CITY, FORECAST, JSON_QUESTION, QUESTION, THOUGHT, AgentCase
from server_case import HOST, NAME

import pinned_package

PINNED = (
    "anthropic==2.25.0",
    "langchain-openai==1.8.11",
    "openai==3.77.0",
    "openai-agents==0.30.0",
    "pydantic-ai-slim==2.85.0",
)
NO_TRACING = {
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "LANGSMITH_TRACING": "false",
    "LANGCHAIN_TRACING_V2": "false",
    "OTEL_SDK_DISABLED": "true",
}


def stay_on_loopback(event, arguments):
    """An audit hook, in case a later version has tracing that the above does not turn off."""
    if event == "socket.getaddrinfo" and arguments[0] not in (HOST, HOST.encode()):
        raise PermissionError(f"a client looked up {arguments[0]}")


def weather(city: str) -> str:
    """Tell the weather in a city."""
    return "rain" if city == "Oslo" else "unknown"


def user(text):
    return [{"role": "user", "content": text}]


class Agents(AgentCase):
    @classmethod
    def setUpClass(cls):
        sys.path.insert(0, str(pinned_package.site_packages(*PINNED)))
        super().setUpClass()
        sys.addaudithook(stay_on_loopback)
        os.environ.update(NO_TRACING, no_proxy=HOST, NO_PROXY=HOST)
        os.environ.update(OPENAI_BASE_URL=cls.server.url, OPENAI_API_BASE=cls.server.url)
        os.environ.update(ANTHROPIC_BASE_URL=cls.server.url.removesuffix("/v1"))
        os.environ.update(OPENAI_API_KEY="unused", ANTHROPIC_API_KEY="unused")
        pydantic = importlib.import_module("pydantic")
        cls.Forecast = pydantic.create_model("Forecast", city=(str, ...), raining=(bool, ...))
        cls.City = pydantic.create_model("weather", city=(str, ...))
        cls.forecast = cls.Forecast(**FORECAST)
        cls.openai = importlib.import_module("openai")
        cls.client = cls.stack.enter_context(cls.openai.OpenAI())
        cls.anthropic = importlib.import_module("anthropic")
        cls.claude = cls.stack.enter_context(cls.anthropic.Anthropic())

    def test_openai_chat_parse(self):
        messages = user(JSON_QUESTION)
        tools = [self.openai.pydantic_function_tool(self.City)]
        request = {"model": NAME, "tools": tools, "response_format": self.Forecast}

        def streamed(**fields):
            with self.client.chat.completions.stream(**fields) as stream:
                return stream.get_final_completion()

        for ask in self.client.chat.completions.parse, streamed:
            message = ask(messages=messages, **request).choices[0].message
            (call,) = message.tool_calls
            result = weather(call.function.parsed_arguments.city)
            more = [message, {"role": "tool", "tool_call_id": call.id, "content": result}]
            reply = ask(messages=messages + more, **request)
            self.assertEqual(reply.choices[0].message.parsed, self.forecast)

    def test_openai_responses(self):
        tools = [self.openai.pydantic_function_tool(self.City)]
        request = {"model": NAME, "tools": tools, "text_format": self.Forecast}

        def streamed(**fields):
            with self.client.responses.stream(**fields) as stream:
                return stream.get_final_response()

        for ask in self.client.responses.parse, streamed:
            thought, call = ask(input=JSON_QUESTION, **request).output
            self.assertEqual(thought.content[0].text, THOUGHT)
            result = weather(call.parsed_arguments.city)
            output = {"type": "function_call_output", "call_id": call.call_id, "output": result}
            reply = ask(input=[*user(JSON_QUESTION), thought, call, output], **request)
            self.assertEqual(reply.output_parsed, self.forecast)

    def test_every_event_has_the_fields_of_its_sdks_type(self):
        strict = {"_strict_response_validation": True}
        with self.openai.OpenAI(**strict) as client:
            for tools in [], [{"type": "function", "name": "weather", "parameters": CITY}]:
                request = {"model": NAME, "input": QUESTION, "tools": tools}
                self.assertEqual(client.responses.create(**request).status, "completed")
                *_, last = client.responses.create(**request, stream=True)
                self.assertEqual(last.type, "response.completed")
        with self.anthropic.Anthropic(**strict) as client:
            for tools in [], [{"name": "weather", "input_schema": CITY}]:
                request = {"model": NAME, "messages": user(QUESTION), "tools": tools}
                self.assertGreater(client.messages.count_tokens(**request).input_tokens, 0)
                self.assertTrue(client.messages.create(**request, max_tokens=99).content)
                *_, last = client.messages.create(**request, max_tokens=99, stream=True)
                self.assertEqual(last.type, "message_stop")

    def test_anthropic_messages(self):
        tools = [{"name": "weather", "input_schema": CITY, "strict": True}]
        request = {"model": NAME, "max_tokens": 99, "tools": tools, "output_format": self.Forecast}

        def streamed(**fields):
            with self.claude.messages.stream(**fields) as stream:
                return stream.get_final_message()

        for ask in self.claude.messages.parse, streamed:
            first = ask(messages=user(JSON_QUESTION), **request)
            thought, call = first.content
            self.assertEqual((first.stop_reason, thought.thinking), ("tool_use", THOUGHT))
            result = {
                "type": "tool_result",
                "tool_use_id": call.id,
                "content": weather(**call.input),
            }
            more = [{"role": "assistant", "content": first.content}, *user([result])]
            reply = ask(messages=user(JSON_QUESTION) + more, **request)
            self.assertEqual(reply.parsed_output, self.forecast)

    def test_anthropic_tool_runner(self):
        tools = [self.anthropic.beta_tool(weather)]
        request = {"model": NAME, "max_tokens": 99, "messages": user(QUESTION), "tools": tools}
        reply = self.claude.beta.messages.tool_runner(**request).until_done()
        self.assertEqual(reply.content[0].text, ANSWER)

    def test_langchain(self):
        model = importlib.import_module("langchain_openai").ChatOpenAI(model=NAME)
        tool = importlib.import_module("langchain_core.tools").tool(weather)
        asked = model.bind_tools([tool]).invoke(JSON_QUESTION)
        messages = [*user(JSON_QUESTION), asked, *map(tool.invoke, asked.tool_calls)]
        for method in "json_schema", "function_calling", "json_mode":
            with self.subTest(method):
                structured = model.with_structured_output(
                    self.Forecast, method=method, include_raw=True
                )
                reply = structured.invoke(messages)
                self.assertEqual(reply["parsed"], self.forecast)
                self.assertEqual(json.loads(reply["raw"].content or json.dumps(FORECAST)), FORECAST)

    def test_pydantic_ai(self):
        library = importlib.import_module("pydantic_ai")
        outputs = [
            (str, QUESTION, ANSWER),
            (self.Forecast, QUESTION, self.forecast),
            (library.NativeOutput(self.Forecast), JSON_QUESTION, self.forecast),
        ]

        async def run():
            for api in "openai-chat", "openai-responses":
                for output, question, wanted in outputs:
                    agent = library.Agent(f"{api}:{NAME}", tools=[weather], output_type=output)
                    async with agent:
                        result = await agent.run(question)
                    self.assertEqual(
                        (result.output, len(result.all_messages()) >= 4), (wanted, True)
                    )

        asyncio.run(run())

    def test_the_agents_sdk(self):
        agents = importlib.import_module("agents")
        agents.set_tracing_disabled(True)

        async def run():
            async with self.openai.AsyncOpenAI() as client:
                for model in NAME, agents.OpenAIChatCompletionsModel(NAME, client):
                    tools = [agents.function_tool(weather)]
                    agent = agents.Agent(
                        "forecaster", model=model, tools=tools, output_type=self.Forecast
                    )
                    whole = await agents.Runner.run(agent, JSON_QUESTION)
                    streamed = agents.Runner.run_streamed(agent, JSON_QUESTION)
                    async for _ in streamed.stream_events():
                        pass
                    for result in whole, streamed:
                        self.assertEqual(result.final_output, self.forecast)
                        self.assertEqual(len(result.raw_responses), 2)

        asyncio.run(run())
