"""`vllm serve` lines as model makers, vLLM's recipes and users publish them, on tiny models.

The program and the model change. `--port 0` follows each line, so that no test needs port 8000 to
be free. The lines' ranks and contexts stay, though the models have few heads and 512 positions.
"""

import itertools
import shlex

from server_case import COMPLETIONS, FIXTURE, JSON, ServerCase, running

import fixtures
from command import INFER

YARN = '{"rope_type":"yarn","factor":4.0,"original_max_position_embeddings":262144}'
NESTED_YARN = (
    '{"text_config": {"rope_parameters": {"mrope_interleaved": true, "mrope_section": [11, 11, 10],'
    ' "rope_type": "yarn", "rope_theta": 10000000, "partial_rotary_factor": 0.25, "factor": 4.0,'
    ' "original_max_position_embeddings": 262144}}}'
)
# The source, the fixture, and what follows `vllm serve MODEL`.
LINES = (
    (
        "Qwen/Qwen3-32B's card",
        "qwen3-wide-heads",
        "--enable-reasoning --reasoning-parser deepseek_r1",
    ),
    (
        "deepseek-ai/DeepSeek-R1-Distill-Qwen-32B's card",
        "qwen2-biases",
        "--tensor-parallel-size 2 --max-model-len 32768 --enforce-eager",
    ),
    (
        "Qwen/Qwen3-Next-80B-A3B-Instruct's card",
        "qwen3-next",
        "--port 8000 --tensor-parallel-size 4 --max-model-len 262144 "
        '--speculative-config \'{"method":"qwen3_next_mtp","num_speculative_tokens":2}\'',
    ),
    (
        "the same card, for long texts",
        "qwen3-next",
        f"--rope-scaling '{YARN}' --max-model-len 1010000",
    ),
    (
        "Qwen3.5's card, for long texts",
        "qwen3.5-moe",
        f"--hf-overrides '{NESTED_YARN}' --max-model-len 1010000",
    ),
    (
        "nvidia/NVIDIA-Nemotron-Nano-9B-v2's card",
        "nemotron-hybrid",
        "--trust-remote-code --max-num-seqs 64 --mamba_ssm_cache_dtype float32",
    ),
    (
        "MiniMaxAI/MiniMax-M2's deployment guide",
        "minimax-m2",
        "--trust-remote-code --enable_expert_parallel --tensor-parallel-size 8 "
        "--enable-auto-tool-choice --tool-call-parser minimax_m2 "
        "--reasoning-parser minimax_m2_append_think",
    ),
    (
        "zai-org/GLM-4.7-Flash's card",
        "glm4-lite",
        "--tensor-parallel-size 4 --speculative-config.method mtp "
        "--speculative-config.num_speculative_tokens 1 --tool-call-parser glm47 "
        "--reasoning-parser glm45 --enable-auto-tool-choice --served-model-name glm-4.7-flash",
    ),
    (
        "the recipe for zai-org/GLM-5-FP8",
        "glm-sparse",
        "--tensor-parallel-size 8 --speculative-config.method mtp "
        "--speculative-config.num_speculative_tokens 3 --tool-call-parser glm47 "
        "--reasoning-parser glm45 --enable-auto-tool-choice --served-model-name glm-5-fp8",
    ),
    (
        "the recipe for Qwen/Qwen3-Next-80B-A3B-Instruct",
        "qwen3-next",
        "--tokenizer-mode auto --gpu-memory-utilization 0.8 "
        '--speculative-config \'{"method": "qwen3_next_mtp", "num_speculative_tokens": 2}\' '
        "--tensor-parallel-size 4 --no-enable-chunked-prefill",
    ),
    (
        "the recipe for deepseek-ai/DeepSeek-V3.2",
        "deepseek-sparse",
        "--tensor-parallel-size 8 --tokenizer-mode deepseek_v32 --tool-call-parser deepseek_v32 "
        "--reasoning-parser deepseek_v3",
    ),
    (
        "the recipe for mistralai/Ministral-3-14B-Instruct-2512",
        "ministral3",
        "--tokenizer_mode mistral --config_format mistral --load_format mistral "
        "--enable-auto-tool-choice --tool-call-parser mistral",
    ),
    (
        "the recipe for openai/gpt-oss-120b",
        "gpt-oss",
        "--tensor_parallel_size 8 --max-model-len 131072 --max-num-batched-tokens 10240 "
        "--max-num-seqs 128 --gpu-memory-utilization 0.85 --no-enable-prefix-caching",
    ),
    (
        "the recipe for deepseek-ai/DeepSeek-R1-0528",
        "deepseek-v3",
        "--trust-remote-code --tensor-parallel-size 8 --enable_expert_parallel",
    ),
    (
        "the recipe for zai-org/GLM-4.5-Air-FP8",
        "glm4-moe",
        "--tensor-parallel-size 8 --tool-call-parser glm45 --reasoning-parser glm45 "
        "--enable-auto-tool-choice",
    ),
    (
        "the recipe for google/gemma-4-31B-it",
        "gemma4-small",
        "--tensor-parallel-size 2 --max-model-len 32768 --gpu-memory-utilization 0.90",
    ),
    (
        "vLLM's blog, on meta-llama/Llama-4-Scout-17B-16E-Instruct",
        "llama4",
        "--tensor-parallel-size 8 --max-model-len 1000000 "
        "--override-generation-config='{\"attn_temperature_tuning\": true}'",
    ),
    (
        "the recipe for meta-llama/Llama-3.3-70B-Instruct",
        "llama-odd-heads",
        "--disable-log-requests --port 8005 -tp 2",
    ),
    (
        "mistralai/Mistral-Small-3.1-24B-Instruct-2503's card",
        "mistral-window",
        "--tokenizer_mode mistral --config_format mistral --load_format mistral "
        "--tool-call-parser mistral --enable-auto-tool-choice --limit_mm_per_prompt 'image=10' "
        "--tensor-parallel-size 2",
    ),
    (
        "users' guides to mistralai/Mixtral-8x22B-Instruct-v0.1",
        "mixtral",
        "--tensor-parallel-size 4 --enable-expert-parallel",
    ),
    (
        "microsoft/Phi-4-reasoning's card",
        "phi3-fused",
        "--enable-reasoning --reasoning-parser deepseek_r1",
    ),
    (
        "a user's guide to google/gemma-3-27b-it",
        "gemma3",
        "--tensor-parallel-size 2 --enable-chunked-prefill",
    ),
    (
        "the recipe for Qwen/Qwen3-Coder-480B-A35B-Instruct",
        "qwen3-moe",
        "--tensor-parallel-size 8 --max-model-len 32000 --enable-auto-tool-choice "
        "--tool-call-parser qwen3_coder",
    ),
    (
        "Qwen/Qwen2.5-7B-Instruct-1M's card",
        "qwen2-biases",
        "--tensor-parallel-size 4 --max-model-len 1010000 --enable-chunked-prefill "
        "--max-num-batched-tokens 131072 --enforce-eager --max-num-seqs 1",
    ),
    (
        "the recipe for google/gemma-4-31B-it, with drafts",
        "gemma4-moe",
        "--tensor-parallel-size 2 --max-model-len 8192 --speculative-config "
        '\'{"model": "google/gemma-4-31B-it-assistant", "num_speculative_tokens": 4}\'',
    ),
)
PROMPT = list(range(5, 45))  # of more than two pages


def serve(model, line, **environment):
    words = [INFER.program, "serve", model, *shlex.split(line), "--port", 0]
    return running(words, {"CUDA_VISIBLE_DEVICES": "", "HF_HUB_OFFLINE": "1", **environment})


def complete(server, **fields):
    return server.post(COMPLETIONS, prompt=PROMPT, max_tokens=3, ignore_eos=True, **fields)


class Cards(ServerCase):
    def test_each_line_starts_a_server_that_answers(self):
        for source, fixture, line in LINES:
            with self.subTest(source), serve(fixtures.named(fixture).folder, line) as server:
                words = shlex.split(line)
                (listed,) = server.send("GET", "/v1/models").json()["data"]
                reply = complete(server, model=listed["id"])
                self.assertEqual(reply.status, 200, reply.body)
                self.assertEqual(reply.json()["usage"]["completion_tokens"], 3)
                for flag, value in itertools.pairwise(words):
                    if flag == "--max-model-len":
                        self.assertEqual(listed["max_model_len"], int(value))
                    elif flag.replace("_", "-") == "--tensor-parallel-size":
                        self.assertIn(f"at --tp {value},", server.log())

    def test_a_line_that_opens_the_server_to_all_still_needs_a_key(self):
        """The recipe for microsoft/Phi-4-mini-instruct. The absent model keeps the port shut."""
        done = INFER.attempt("serve", "./absent", "--host", "0.0.0.0", "--max-model-len", 4000)
        self.assertEqual(done.returncode, 2)
        self.assertRegex(done.stderr, "INFER_API_KEY or --api-key.* --no-api-key")


class Flags(ServerCase):
    def status(self, server, key):
        headers = {**JSON, "Authorization": f"Bearer {key}"}
        return server.send("GET", "/v1/models", headers=headers).status

    def test_several_names(self):
        with serve(FIXTURE.folder, "--served-model-name old --served-model-name a b") as server:
            listed = server.send("GET", "/v1/models").json()["data"]
            self.assertEqual([model["id"] for model in listed], ["a", "b"])
            self.assertEqual(server.send("GET", "/v1/models/b").json()["id"], "b")
            self.assertEqual(complete(server, model="b").json()["model"], "a")
            self.assert_refused(complete(server, model="old"), 404)

    def test_several_keys(self):
        line = "--api-key old --api-key one two"
        with serve(FIXTURE.folder, line, VLLM_API_KEY="three") as server:
            statuses = [self.status(server, key) for key in ("one", "two", "old", "three", "")]
            self.assertEqual(statuses, [200, 200, 401, 401, 401])

    def test_vllms_variable_is_a_key_too(self):
        with serve(FIXTURE.folder, "", VLLM_API_KEY="secret") as server:
            self.assertEqual([self.status(server, key) for key in ("secret", "")], [200, 401])

    def test_the_prefix_cache_can_be_turned_off(self):
        off = "--no-enable-prefix-caching"
        for fixture, line, cached in (
            ("llama-odd-heads", f"{off} --enable-prefix-caching", 32),
            ("llama-odd-heads", off, 0),
            ("qwen3-next", off, 0),
        ):
            with self.subTest(line), serve(fixtures.named(fixture).folder, line) as server:
                first, second = (complete(server, temperature=0).json() for _ in range(2))
                self.assertEqual(second["usage"]["prompt_tokens_details"]["cached_tokens"], cached)
                self.assertEqual(first["choices"], second["choices"])
                self.assertNotIn("states are saved", server.log())
