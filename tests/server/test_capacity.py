"""The server logs the room that `infer plan` gives."""

import re

from server_case import ServerCase, serving

from command import IN_FLOAT32


class Capacity(ServerCase):
    def test_the_log_has_the_plans_figures(self):
        model = self.long_model()
        flags = ("--max-sequences", 3, "--max-context", 100, "--tp", 2, "--kv-memory", "1MB")
        report = IN_FLOAT32.run("plan", "--model", model, *flags).stdout
        (room,) = re.findall(r"There is (room for \d+ KV tokens .* of 100 tokens at once)", report)
        with serving(model, *flags) as server:
            self.assertIn(f"infer: there is {room}\n", server.log())
            self.assertIn("takes 336 of those tokens, for --max-sequences 3\n", server.log())
