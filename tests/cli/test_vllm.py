"""The model as an operand, and the flags and files of vLLM's users."""

import json
import re
import shlex

import fixtures
from cli_case import FIXTURE, MODEL, CommandCase
from command import INFER, ON_CPU, read_reply
from fixtures import ROOT
from model_copy import ModelCopy

FOLDER = FIXTURE.folder
EXPERTS = fixtures.named("qwen3-moe").folder


def attempt(line, *before):
    return INFER.attempt(*before, *shlex.split(line))


def plan(line, model=FOLDER):
    return json.loads(INFER.run("plan", model, "--json", *shlex.split(line)).stdout)


def details(line, model=FOLDER):
    """What the command says as it makes one token."""
    request = ("--tokens", "5,6", "--max-tokens", 1, "--json", "--verbose")
    return ON_CPU.run(model, *request, *shlex.split(line)).stderr


class Operands(CommandCase):
    def test_the_model_may_come_first_or_after_flags(self):
        for words in ((FOLDER, "--tp", 2, "--json"), ("--tp", 2, "--json", FOLDER)):
            self.assertEqual(json.loads(INFER.run("plan", *words).stdout)["model"], str(FOLDER))
        wanted = INFER.run("tokenize", *MODEL, "-p", "Hi").stdout
        self.assertEqual(INFER.run("tokenize", "-p", "Hi", FOLDER).stdout, wanted)

    def test_a_file_is_the_last_operand(self):
        text = self.scratch / "text"
        text.write_text("Once upon a time")
        wanted = ON_CPU.run("perplexity", text, *MODEL).stdout
        self.assertEqual(ON_CPU.run("perplexity", FOLDER, text).stdout, wanted)

    def test_no_stray_word_becomes_a_model(self):
        for line, cause in (
            ("serv owner/name", 'did you mean "serve"?'),
            ("hi", "give text with --prompt"),
            ("generate hello", "give text with --prompt"),
            ("'Explain TCP/IP'", "give text with --prompt"),
            ("--prompt Explain TCP/IP", "may belong to --prompt"),
            ("owner/name serve", "the command comes first"),
            ("plan owner/name owner/other", "unexpected argument"),
            ("plan owner/name --model owner/other", "--model names the model"),
            ("serve --api-key secret owner/name", "name the model before it"),
            ("serve --served-model-name a owner/name", "name the model before it"),
            ("completions owner/name", "bash|zsh"),
            ("bench serve --model owner/name", 'leave "serve" out'),
        ):
            with self.subTest(line):
                self.assert_fails(attempt(line), 2, cause)

    def test_a_mistyped_folder(self):
        self.assert_fails(INFER.attempt("plan", str(FOLDER)[:-1]), 1, "did you mean the folder")


class Flags(CommandCase):
    def test_what_is_granted_passes_in_silence(self):
        line = (
            "--trust_remote_code --no-trust-remote-code --enable-prefix-caching --dtype BFloat16 "
            "--kv-cache-dtype=auto --no-enable-lora -dp 1 --no-enforce-eager --language-model-only "
            "--limit-mm-per-prompt '{\"image\": 0}' --limit-mm-per-prompt.video 0 --max-logprobs 20"
        )
        for flags in line, "--limit-mm-per-prompt image=0,audio=0 --allowed-headers '[\"*\"]'":
            done = attempt(flags, "plan", FOLDER, "--json")
            self.assertEqual((done.stderr, json.loads(done.stdout)), ("", plan("")))

    def test_what_has_no_effect_gets_a_note(self):
        for line in "--block-size 64", "-O3", "-cc.mode=3", "--no-enable-chunked-prefill":
            done = attempt(line, "plan", FOLDER)
            self.assertEqual(done.returncode, 0, done.stderr)
            self.assertRegex(done.stderr, rf"\Ainfer: {re.split('[ =]', line)[0]}\b.*\n\Z")

    def test_a_cap_or_a_permission_gets_a_note(self):
        for line, words in (
            ('--limit-mm-per-prompt \'{"video": 0, "image": 10}\'', "only the text model"),
            ("--limit_mm_per_prompt image=10", "only the text model"),
            ("--max-logprobs -1", "more than 20 is still refused"),
            ("--trust-request-chat-template", "still refused"),
            ("--max-num-batched-tokens 128K", "the most here is 65536"),
            ("--max-num-seqs 20000", "the most here is 16384"),
            ('-sc \'{"method": "suffix", "num_speculative_tokens": 32}\'', "as many tokens as pay"),
            ("-sc.model google/gemma-4-31B-it-assistant", "replies are the same"),
        ):
            with self.subTest(line):
                said = INFER.run("plan", FOLDER, *shlex.split(line)).stderr
                self.assertRegex(said, rf"\Ainfer: .*{words}.*\n\Z")
        long = "--memory 80GB --max-model-len 512 --max-num-seqs 256"
        most = plan(f"{long} --step-tokens 65536")
        self.assertEqual(plan(f"{long} --max-num-batched-tokens 131072"), most)
        self.assertNotEqual(plan(f"{long} --max-num-batched-tokens 60000"), most)
        self.assert_fails(attempt("--step-tokens 65537"), 2, "65536")

    def test_what_we_lack_is_refused_with_a_remedy(self):
        for line, remedy in (
            ("--kv-cache-dtype fp8", "bfloat16"),
            ("--dtype half", "leave it out"),
            ("-dp 8", "--tp"),
            ("--nnodes 2", "--machines"),
            ("--distributed-executor-backend ray", "--machines"),
            ("--enable-lora", "merge"),
            ("--lora-modules a=b c=d", "merge"),
            ("--ssl-keyfile key.pem", "proxy"),
            ("--data-parallel-address first", "one copy"),
            ("--allowed-methods '[\"GET\"]'", "--allow-origin"),
            ("-i https://example.invalid/requests.jsonl", "name a file"),
            ("--quantization bitsandbytes", "--quantize"),
            ("--load-format gguf", "safetensors"),
            ("--runner pooling", "only generates text"),
            ("--hf-token hf_secret", "HF_TOKEN"),
        ):
            with self.subTest(line):
                done = attempt(line, "plan", FOLDER)
                self.assert_fails(done, 2, line.split()[0], "is not supported", remedy)
                self.assertNotIn("hf_secret", done.stderr)
        done = attempt("--enable-lora -dp 2", "plan", FOLDER)
        self.assertEqual(done.stderr.count("is not supported"), 2)

    def test_only_a_near_flag_is_suggested(self):
        for typed, ending in (
            ("--trust-remote-cod", "did you mean --trust-remote-code?"),
            ("--max-model", "did you mean --max-model-len?"),
            ("--specualte", "did you mean --speculate?"),
            ("--prot", "did you mean --port?"),
            ("--no-enable-warp-drive", "see --help"),
            ("-x", "see --help"),
        ):
            self.assert_fails(INFER.attempt(typed), 2, ending)

    def test_a_flag_is_never_taken_for_a_missing_key(self):
        for line in "--api-key --trust_remote_code", "--api-key -tp 2", "--api-key --port=0":
            self.assert_fails(attempt(line, "serve", "./absent"), 2, "needs a value")

    def test_lengths(self):
        lengths = {"2k": 2000, "2K": 2048, "25.6k": 25600, "64 --max-model-len -1": 3, "auto": 3}
        for text, tokens in lengths.items():
            self.assertIn(f"a context of {tokens} tokens", details(f"--max-model-len {text}"))
        for text in "1.5K", "1.5", "32kb", "k", "0k", "17M", "-2", "1.2.3k":
            self.assert_fails(INFER.attempt("--max-model-len", text), 2, "--max-model-len takes")

    def test_expert_parallelism(self):
        self.assertEqual(plan("-tp 2 -ep", EXPERTS), plan("--tp 2 --moe-ep 2", EXPERTS))
        self.assertNotIn("moe_ep", plan("-tp 2 -ep --no-enable-expert-parallel", EXPERTS))

    def test_the_quantization_must_be_that_of_the_files(self):
        self.assert_fails(attempt("-q fp8", "plan", FOLDER), 2, "not quantized", "--quantize")
        fp8 = "--hf-overrides.quantization_config.quant_method fp8"
        self.assertEqual(plan(f"{fp8} -q fp8"), plan(fp8))
        self.assert_fails(attempt(f"{fp8} -q awq_marlin", "plan", FOLDER), 2, "which is fp8")

    def test_sampling_defaults(self):
        model = ModelCopy(FIXTURE, self.scratch / "model")
        with model.json_file("generation_config.json") as config:
            config.update(do_sample=True, temperature=0.5, top_k=5, top_p=0.5)
        override = '--override-generation-config \'{"temperature": 0.25, "top_k": -1}\''
        for line, wanted in (
            ("--generation-config auto", ["0.5", "5", "0.5"]),
            ("--generation-config vllm", ["1", "0", "1"]),
            (override, ["0.25", "0", "0.5"]),
            (f"{override} --generation-config vllm", ["0.25", "0", "1"]),
        ):
            said = details(line, model.folder)
            self.assertEqual(re.findall(r"(?:temperature|top-k|top-p) (\S+) \(", said), wanted)
        done = attempt("--override-generation-config.top_p 2", FOLDER)
        self.assert_fails(done, 2, "--override-generation-config.top_p takes a number")

    def test_speculation(self):
        def reply(*flags):
            words = (FOLDER, "--tokens", "5,6,7,5,6", "--max-tokens", 12, "--json", *flags)
            done = ON_CPU.run(*words, "--ignore-eos")
            return json.loads(done.stdout), done.stderr

        def configured(**keys):
            return reply("--speculative-config", json.dumps(keys))

        drafted, _ = configured(model=str(FOLDER), num_speculative_tokens=3)
        self.assertEqual(drafted, reply("--draft-model", FOLDER, "--draft-tokens", 3)[0])
        self.assertGreater(drafted["accepted_tokens"], 0)
        looked_up, _ = configured(method="ngram", num_speculative_tokens=2, prompt_lookup_max=4)
        self.assertEqual(looked_up, reply("--speculate", "ngram", "--draft-tokens", 2)[0])
        for keys in {"model": "owner/head", "method": "eagle3"}, {"model": "owner/EAGLE3-8B"}:
            result, said = configured(**keys, num_speculative_tokens=99)
            self.assertEqual(result["tokens"], drafted["tokens"])
            self.assertEqual(said.count("replies are the same"), 1)

    def test_dotted_keys_add_to_an_object(self):
        template = self.scratch / "template"
        template.write_text("{{ messages[0].content }} {{ a }} {{ b.c + 1 }} {{ b.d }}")
        line = (
            "--default_chat_template_kwargs.b.c=1 --chat-template-kwargs.a some_text "
            '--chat-template-kwargs \'{"b": {"d": "kept"}}\' --messages -'
        )
        words = ("tokenize", FOLDER, "--chat-template", template, *shlex.split(line))
        ids = INFER.run(*words, stdin='[{"role": "user", "content": "Hi"}]').stdout
        self.assertEqual(INFER.run("detokenize", FOLDER, stdin=ids).stdout, "Hi some_text 2 kept")
        self.assert_fails(attempt("--tp.size 2"), 2, "no keys")
        self.assert_fails(attempt("--rope-scaling '{\"factor\": 4'"), 2, "--rope-scaling")
        self.assert_fails(attempt("--hf-overrides.a 1 " * 257), 2, "limit of 256")

    def test_the_download_folder_is_the_hubs_cache(self):
        cached, commit = self.scratch / "models--owner--name", "a" * 40
        ModelCopy(FIXTURE, cached / "snapshots" / commit)
        (cached / "refs").mkdir()
        (cached / "refs/main").write_text(commit)
        self.assertEqual(plan(f"--download-dir {self.scratch}", "owner/name")["family"], "llama")

    def test_each_flag_on_the_page_for_vllms_users_is_known(self):
        page = (ROOT / "docs/vllm.md").read_text()
        for flag in set(re.findall(r"`(--[a-z-]+[a-z])[` ]", page)):
            self.assertNotIn("unknown flag", INFER.attempt(flag, "--help").stderr)


class ConfigFile(CommandCase):
    def config(self, text):
        path = self.scratch / "flags.yaml"
        path.write_text(text, newline="")
        return f"--config {path}"

    def test_the_command_line_wins(self):
        file = self.config(
            f"\ufeffmodel: {EXPERTS}\r\ntensor_parallel_size: 2\r\nenable-expert-parallel: true\r\n"
            "kv-cache-dtype: fp8\r\nenable-lora: false\r\nno-enable-prefix-caching: true\r\n"
        )
        self.assert_fails(attempt(f"plan {file}"), 2, "flags.yaml:4: kv-cache-dtype fp8")
        granted = f"--kv-cache-dtype auto {file}"
        done = attempt(f"plan --json {granted}")
        self.assertEqual(json.loads(done.stdout), plan("--tp 2 --moe-ep 2", EXPERTS))
        self.assertEqual(plan(f"--tp 3 {granted}"), plan("--tp 3"))

    def test_maps_and_lists(self):
        file = self.config(
            "rope-scaling:\n  rope_type: linear\n  factor: 2.5\nstop: [a, b]\n"
            "override-generation-config: {temperature: 0.5}\n"
        )
        self.assertRegex(details(file), r"(?s)RoPE: linear, .* factor 2\.5,.*temperature 0\.5 ")

    def test_digits_reach_a_flag_as_they_are_written(self):
        def reply(line):
            words = ("--raw", "--temperature", 2, "--max-tokens", 8, "--json", *shlex.split(line))
            return read_reply(ON_CPU.run(FOLDER, *words).stdout)

        seed = 2**60 + 1
        file = self.config(f"prompt: 007\nseed: {seed}\n")
        self.assertEqual(reply(file), reply(f"--prompt 007 --seed {seed}"))

    def test_faults_have_their_line(self):
        for text, cause in (
            ("tp: 1\nprot: 1", "flags.yaml:2: unknown flag --prot; did you mean --port?"),
            ("port: high", "flags.yaml:1: port takes a whole number"),
            ("api-key:", "api-key needs a value"),
            ("api-key: []", "api-key needs a value"),
            ("api-key: no", "in quotes"),
            ("verbose: 2", "true or false"),
            ("config: other.yaml", "another file"),
            ("tp:\xa01", "no-break spaces"),
            ("- tp", "a flag on each line"),
        ):
            self.assert_fails(attempt(self.config(text), "serve", "./absent"), 2, cause)
