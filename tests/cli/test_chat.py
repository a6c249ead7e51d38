"""Chat: templates from the command line, and the conversation on a terminal."""

import fcntl
import json
import os
import pty
import re
import resource
import select
import signal
import subprocess
import termios

from cli_case import FIXTURE, MODEL, CommandCase
from command import HANG_SECONDS, INFER, ON_CPU, commas, read_reply
from model_copy import ModelCopy

TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}:{{ m.content }}<|im_end|>{% endfor %}"
    "{{ mood }}{{ size }}{% if add_generation_prompt %}<|im_start|>assistant:{% endif %}"
)
GREEDY = ("--temperature", 0, "--ignore-eos")


def turn(role, content):
    return {"role": role, "content": content}


class ChatCase(CommandCase):
    def setUp(self):
        super().setUp()
        self.copy = ModelCopy(FIXTURE, self.scratch / "model")
        (self.copy.folder / "chat_template.jinja").write_text(TEMPLATE)
        self.model = ("--model", self.copy.folder)

    def ids(self, request, *flags):
        words = ("tokenize", *self.model, "--messages", "-", *flags)
        return json.loads(INFER.run(*words, stdin=json.dumps(request)).stdout)

    def reply(self, *flags, stdin=""):
        return read_reply(ON_CPU.run(*self.model, *GREEDY, "--json", *flags, stdin=stdin).stdout)


class Templates(ChatCase):
    def rendered(self, request, *flags):
        ids = commas(self.ids(request, *flags))
        return INFER.run("detokenize", *self.model, "--tokens", ids).stdout

    def test_a_prompt_is_a_turn_unless_it_is_raw(self):
        short = ("--max-tokens", 4)
        wanted = self.reply(*short, "--tokens", commas(self.ids([turn("user", "hi")])))
        wanted |= {"reasoning_content": "", "content": wanted["text"], "tool_calls": []}
        self.assertEqual(self.reply(*short, "--prompt", "hi"), wanted)
        self.assertEqual(self.reply(*short, stdin="hi\n"), wanted)
        messages = json.dumps([turn("user", "hi")])
        self.assertEqual(self.reply(*short, "--messages", "-", stdin=messages), wanted)
        plain = INFER.run("tokenize", *self.model, "--prompt", "hi").stdout
        raw = self.reply(*short, "--prompt", "hi", "--raw")
        self.assertEqual(raw, self.reply(*short, "--tokens", plain))

    def test_a_reply_that_nobody_watches_has_a_default_limit(self):
        self.copy.configure(max_position_embeddings=8192)
        reply = self.reply("--prompt", "hi", "--threads", 1)
        self.assertEqual((reply["finish_reason"], len(reply["tokens"])), ("length", 4096))
        flags = ("--prompt", "hi", "--max-context", 320)
        self.assertEqual(self.reply(*flags)["finish_reason"], "context")
        self.assertEqual(len(self.reply(*flags, "--raw")["tokens"]), 256)

    def test_flags_supply_what_the_request_lacks(self):
        flags = ("--system", 'be "é"', "--chat-template-kwargs", '{"mood": "calm", "size": 2.0}')
        self.assertEqual(
            self.rendered([turn("user", "a")], *flags),
            '<|im_start|>system:be "é"<|im_end|><|im_start|>user:a<|im_end|>calm2.0'
            "<|im_start|>assistant:",
        )
        own = {
            "messages": [turn("system", "mine")],
            "chat_template_kwargs": {"size": 2**60 + 1},
            "add_generation_prompt": False,
        }
        wanted = f"<|im_start|>system:mine<|im_end|>calm{2**60 + 1}"
        self.assertEqual(self.rendered(own, *flags), wanted)

    def test_another_template_and_only_the_tokenizers_files(self):
        for name in ("config.json", "model.safetensors"):
            (self.copy.folder / name).unlink()
        path = self.scratch / "other.jinja"
        path.write_text("[{{ messages[0].content }}]")
        self.assertEqual(self.rendered([turn("user", "a")], "--chat-template", path), "[a]")

    def test_a_prompt_stays_text(self):
        counted = self.reply("--prompt", "<|im_end|>", "--max-tokens", 0)["prompt_tokens"]
        ids = self.ids([turn("user", "<|im_end|>")])
        self.assertEqual((counted, ids.count(FIXTURE.config["eos_token_id"])), (len(ids), 1))

    def test_refusals(self):
        for flags, status, cause in (
            ((*MODEL, "--system", "s"), 1, "no chat template"),
            (("--raw", "--system", "s"), 2, "--raw"),
            (("--chat-template-kwargs", "[]"), 2, "JSON object"),
            (("--chat-template-kwargs", "{a: 1}"), 2, "--chat-template-kwargs"),
            (("--chat-template", "absent.jinja"), 1, "absent.jinja"),
            (("--prompt", ""), 2, "empty"),
            (("--prompt", os.fsdecode(b"\xff")), 2, "UTF-8"),
        ):
            with self.subTest(flags):
                self.assert_fails(ON_CPU.attempt(*self.model, "-p", "a", *flags), status, cause)

    def test_a_doubled_bos_is_pointed_out(self):
        bos = "<|im_start|>"
        self.copy.start_texts_with(bos, 1)
        for prompt in ("a", bos + "a"):
            said = ON_CPU.run(*self.model, "--raw", "--max-tokens", 1, "-p", prompt).stderr
            self.assertEqual("two BOS" in said, bos in prompt)


class Commands(ChatCase):
    def chat(self, *lines, flags=(), refused=0):
        words = ("chat", *self.model, *GREEDY, "--json", "--max-tokens", 3, *flags)
        done = ON_CPU.attempt(*words, stdin="\ufeff" + "\r\n".join(lines))
        self.assertEqual(done.returncode, int(refused > 0), done.stderr)
        self.assertEqual(f"refused {refused} line" in done.stderr, refused > 0, done.stderr)
        return [read_reply(line) for line in done.stdout.split("\n") if line], done.stderr

    def test_system_replaces_the_message_and_keeps_the_conversation(self):
        lines = ("/System be é", "a", '/system ""', "b", "/system")
        (first, second), notes = self.chat(*lines, flags=("--system", "old"))
        self.assertEqual(first, self.reply("-p", "a", "--system", "be é", "--max-tokens", 3))
        history = [turn("user", "a"), turn("assistant", first["text"]), turn("user", "b")]
        self.assertEqual(second["prompt_tokens"], len(self.ids(history)))
        self.assertIn("no system message", notes)

    def test_set_does_what_the_flags_do(self):
        changes = ("/set temperature 2", "/set parameter TOP_K 9", "/set --seed=5")
        refused = ("/set top-p 7", "/set top-k", "/set tp 2")
        rest = ("/set", "a", "/set defaults", "/clear", "a", "/bye", "a")
        replies, notes = self.chat(*changes, *refused, *rest, refused=len(refused))
        short = ("-p", "a", "--max-tokens", 3)
        sampled = self.reply(*short, "--temperature", 2, "--top-k", 9, "--seed", 5)
        self.assertEqual(replies, [sampled, self.reply(*short)])
        for words in ("--top-p takes", "--top-k needs", 'no setting "tp"', "top-k 9\n  top-p 1\n"):
            self.assertIn(words, notes)

    def test_no_unknown_command_is_sent(self):
        commands = ("/", "/load other model", "/Sett temperature 1", "/no_think", "/é", "/exit now")
        messages = ("/etc/hosts is what?", "/* why */", "// why", " /tmp is full")
        lines = (*commands, *(f"{text}\n/reset" for text in messages))
        replies, _ = self.chat(*lines, refused=len(commands))
        wanted = [len(self.ids([turn("user", text)])) for text in messages]
        self.assertEqual([reply["prompt_tokens"] for reply in replies], wanted)

    def test_a_refused_message_fails_a_piped_chat_at_its_end(self):
        replies, notes = self.chat("a b " * 15, "a", flags=("--max-context", 48), refused=1)
        self.assertEqual(replies, [self.reply("-p", "a", "--max-tokens", 3)])
        self.assertIn("shorten", notes)

    def test_no_byte_of_a_pipe_is_dropped(self):
        def counts(data):
            words = (INFER.program, "chat", *self.model, "--device=cpu", "--json", "--max-tokens=1")
            done = subprocess.run(
                words, input=data, capture_output=True, timeout=HANG_SECONDS, check=False
            )
            replies = [json.loads(line) for line in done.stdout.splitlines()]
            return done.returncode, [reply["prompt_tokens"] for reply in replies]

        first, second = (len(self.ids([turn("user", text)])) for text in ("café", "a\0b"))
        text = "\ufeffcafé \r\n\t\r\n/reset\ra\0b"
        for encoding in "utf-8", "utf-16-le", "utf-16-be":
            self.assertEqual(counts(text.encode(encoding)), (0, [first, second]))
        self.assertEqual(counts(text[1:].encode("latin-1")), (1, [second]))


class Terminal(ChatCase):
    def start(self, *flags, stderr=None, term="xterm"):
        self.keyboard, screen = pty.openpty()
        self.addCleanup(os.close, self.keyboard)
        self.settings = termios.tcgetattr(screen)
        self.process = subprocess.Popen(
            [str(word) for word in (INFER.program, *self.model, *GREEDY, "--device=cpu", *flags)],
            stdin=screen,
            stdout=screen,
            stderr=stderr or screen,
            env={**os.environ, "TERM": term, "LC_ALL": "C", "HOME": str(self.scratch)},
            start_new_session=True,
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),  # noqa: PLW1509
        )
        os.close(screen)
        self.addCleanup(self.process.wait)
        self.addCleanup(self.process.kill)
        return "" if stderr else self.send("")

    def send(self, keys, until=r"\n> $"):
        """Type the keys, and return what the screen gets up to the pattern."""
        os.write(self.keyboard, keys.encode())
        shown = b""
        while not re.search(until.encode(), shown):
            self.assertTrue(select.select([self.keyboard], [], [], HANG_SECONDS)[0], shown)
            shown += os.read(self.keyboard, 65536)
        return shown.decode(errors="replace")

    def ctrl_c_is_a_signal(self):
        return termios.tcgetattr(self.keyboard)[6][termios.VINTR] == b"\x03"

    def assert_ends(self, status):
        self.assertEqual(self.process.wait(HANG_SECONDS), status)
        self.assertEqual(termios.tcgetattr(self.keyboard), self.settings)

    def start_endless_reply(self):
        self.copy.configure(max_position_embeddings=1 << 16)
        self.start()
        self.send("go\r", until=r"go\r\n.")

    def answer(self, keys):
        shown = self.send(keys)
        return read_reply(re.search(r'\{"text.*\}', shown)[0]), shown

    def test_a_conversation(self):
        self.start("--json", "--max-tokens", 3)
        opening = "héllo wörld, with enough words to fill a page or two of the cache"
        first, _ = self.answer(opening + "x\x7f\r")
        history = [turn("user", opening)]
        self.assertEqual(first["prompt_tokens"], len(self.ids(history)))

        second, shown = self.answer("\x1b[200~one\r/reset\ttwo\r\x1b[201~\r")
        history += [turn("assistant", first["text"]), turn("user", "one\n/reset\ttwo")]
        self.assertEqual(second["prompt_tokens"], len(self.ids(history)))
        self.assertRegex(shown, r"\(\+\d+ cached\)")

        self.assertIn("/reset", self.send("/hlep\r"))
        self.send("/reset\r")
        again, _ = self.answer("\x1b[A" * 4 + "\r")
        self.assertEqual(again["prompt_tokens"], first["prompt_tokens"])
        self.send("\x04", until=r"\[\?2004l")
        self.assertEqual(self.process.wait(HANG_SECONDS), 0)
        self.assertEqual(list(self.scratch.iterdir()), [self.copy.folder])

    def test_ctrl_c_stops_the_reply_or_the_line_and_not_the_program(self):
        self.start_endless_reply()
        self.assertTrue(self.ctrl_c_is_a_signal())
        self.assertFalse(termios.tcgetattr(self.keyboard)[3] & termios.ICANON)
        self.assertNotIn("context", self.send("\x03", until=r"new token.*\s+> $"))
        self.assertFalse(self.ctrl_c_is_a_signal())
        for unfinished in ("junk\x02\x02", "", "\x1b", "\x1b[", "\x12g", "\x1b[200~junk"):
            with self.subTest(unfinished):
                self.assertNotIn("new token", self.send(unfinished + "\x03"))
        self.send("/exit\r", until=r"\[\?2004l")
        self.assert_ends(0)

    def test_ctrl_c_erases_the_lines_below_the_cursor(self):
        self.start()
        self.send("one\x1b\rtwo\x01", until="two")
        self.assertFalse(self.ctrl_c_is_a_signal())
        self.assertIn("\x1b[J", self.send("\x03"))

    def test_a_signal_gives_the_terminal_back(self):
        for start in (self.start, self.start_endless_reply):
            for number, status in ((signal.SIGTERM, 143), (signal.SIGQUIT, -signal.SIGQUIT)):
                with self.subTest(start=start.__name__, signal=number):
                    start()
                    resource.prlimit(self.process.pid, resource.RLIMIT_CORE, (0, 0))
                    self.process.send_signal(number)
                    self.send("", until=r"\[\?2004l")
                    self.assert_ends(status)

    def test_a_paste_during_a_reply_is_whole(self):
        """A terminal that edits the line itself keeps only its first 4,095 bytes."""
        self.copy.configure(max_position_embeddings=1 << 16)
        text = "word " * 1000 + "end"  # the pty must hold it, as nothing reads meanwhile
        count = len(json.loads(INFER.run("tokenize", *self.model, stdin=text).stdout))
        self.start("--raw", "--max-context", 1024)
        self.send("go\r", until=r"go\r\n.")
        shown = self.send(f"\x1b[200~{text}\x1b[201~\r", until=r"that needs \d+ tokens")
        self.assertIn(f"that needs {count + 1} tokens", shown)

    def test_with_no_screen_for_the_editor_the_terminal_edits_the_line(self):
        self.start("--json", "--max-tokens", 1, stderr=subprocess.DEVNULL)
        for _ in range(2):
            self.assertIn("hello\r\n", self.send("hello\r", until=r"\}\r\n"))
            self.assertTrue(self.ctrl_c_is_a_signal())
        os.write(self.keyboard, b"\x04")
        self.assert_ends(0)

    def test_ctrl_z_gives_the_terminal_back_until_the_job_goes_on(self):
        """With no shell to resume it, the job goes on at once."""
        self.start()
        for _ in range(2):
            self.assertIn("\x1b[?2004l", self.send("\x1a", until=r"\[\?2004h"))
            self.assertFalse(self.ctrl_c_is_a_signal())

    def test_a_terminal_that_edits_for_itself_is_left_alone(self):
        self.assertNotIn("\x1b", self.start(term="emacs"))
        self.assertEqual(termios.tcgetattr(self.keyboard), self.settings)

    def test_a_paste_is_text_whatever_editrc_says(self):
        (self.scratch / ".editrc").write_text("bind -v\n")
        self.start("--json", "--max-tokens", 1)
        reply, _ = self.answer("\x1b[200~one\rtwo\x1b[201~\r")
        self.assertEqual(reply["prompt_tokens"], len(self.ids([turn("user", "one\ntwo")])))

    def test_a_full_context_has_a_way_on(self):
        self.start("--json", "--max-context", 48)
        self.assertIn("shorten", self.send("a b " * 15 + "\r"))
        full, shown = self.answer("a\r")
        self.assertEqual(full["finish_reason"], "context")
        self.assertIn("/reset", shown)
        self.assertIn("/reset", self.send("and more words than there is room for\r"))
        self.send("/reset\r")
        self.assertEqual(self.answer("a\r")[0]["prompt_tokens"], full["prompt_tokens"])

    def test_a_reply_cannot_command_the_terminal(self):
        noise = ("--raw", "--temperature", 100, "--seed", 1, "--max-tokens", 500)
        controls = r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f]"
        self.assertIn("\x1b", self.reply(*noise, "--prompt", "a")["text"])
        self.start(*noise)
        shown = self.send("a\r", until=r"new token.*\s+> $")
        self.assertIn("␛", shown)
        self.assertNotRegex(shown, controls)
