#include "cli/vllm/flags.h"

#include <fnmatch.h>
#include <stdio.h>
#include <string.h>

#include "base/numbers.h"
#include "cli/values.h"

#define SWITCH .takes = TAKES_NOTHING
#define VALUE .takes = TAKES_VALUE
#define VALUES .takes = TAKES_VALUES
/* Two rows: these values are granted, and any other is refused. */
#define ONLY(names, values, why)                                                                   \
    {names, VALUE, values}, {                                                                      \
        names, VALUE, .lacks = (why)                                                               \
    }
/* A cap that is past our own most is met by that. */
#define QUOTED(number) #number
#define CAP(name, own, most)                                                                       \
    {                                                                                              \
        name, VALUE, .above = (most), .means = own "=" QUOTED(most),                               \
                     .note = "the most here is " QUOTED(most)                                      \
    }

#define NO_EFFECT "it tunes a part of vLLM that has no counterpart here, and has no effect"
#define TEXT_ONLY "only the text model runs, and a message with an image or a sound is refused"
#define NO_PYTHON "infer runs no Python code"
#define OTHER_DRAFTS "infer drafts from the request's own text instead; replies are the same"
#define MACHINES "start one process on each machine with mpirun, and give it --machines N"
#define ONE_COPY                                                                                   \
    "a server holds one copy of the model; give those GPUs to --tp or --pp, or start a server "    \
    "for each copy, with its own --gpus and --port"
#define DRAFTS(key) "--speculative-config." key " -sc." key
#define DRAFT_COUNT DRAFTS("num_speculative_tokens") " --spec-tokens --num-speculative-tokens"
#define SAMPLING "--override-generation-config"

// clang-format off
static const vllm_flag ROWS[] = {
    /* ---- The model and its files ---- */
    {"--trust-remote-code --use-tqdm-on-load", SWITCH},
    {"--code-revision", VALUE},
    ONLY("--task --runner --convert", "auto generate none", "infer only generates text"),
    {"--pooler-config --override-pooler-config", VALUES, .lacks = "infer only generates text"},
    {"--tokenizer-mode --config-format --load-format", VALUE, "mistral",
     .note = "the same model is read from its files in Hugging Face's format"},
    {"--tokenizer-mode", VALUE, "deepseek_v32",
     .note = "chats take the folder's Jinja template, or that of --chat-template"},
    ONLY("--tokenizer-mode", "auto hf slow", "the tokenizer is read from the model's folder"),
    ONLY("--config-format", "auto hf", "the model is read from config.json"),
    {"--load-format", VALUE, "dummy", .means = "--random-weights=" SWITCH_ON},
    ONLY("--load-format", "auto hf safetensors fastsafetensors instanttensor runai_streamer",
         "weights are read from safetensors files"),
    {"--tokenizer --tokenizer-revision --hf-config-path", VALUES,
     .lacks = "all files come from the model's own folder and revision, so put them there"},
    {"--skip-tokenizer-init", SWITCH, .lacks = "leave it out, as a prompt may always be ids"},
    {"--hf-token", VALUES, .lacks = "set HF_TOKEN, which other users cannot see"},
    {"--rope-scaling", VALUE, .means = "--hf-overrides.rope_scaling"},
    {"--rope-theta", VALUE, .means = "--hf-overrides.rope_theta"},
    {"--disable-sliding-window", SWITCH, .lacks = "leave it out, and set --max-context"},
    {"--enable-lora", SWITCH, .lacks = "there are no adapters; merge one into the weights first"},
    {"--lora-* --max-lora* --*-loras", VALUES,
     .lacks = "there are no adapters; merge one into the weights first"},

    /* ---- Precision ---- */
    {"--dtype", VALUE, "bfloat16", .means = "--dtype=auto"},
    {"--dtype", VALUE, "float", .means = "--dtype=float32"},
    {"--dtype", VALUE, "half float16",
     .lacks = "nothing is rounded to float16; leave it out, and F16 weights are read as they are"},
    ONLY("--kv-cache-dtype", "auto bfloat16",
         "the KV cache is bfloat16; leave it out, or give --kv-cache-dtype auto"),
    {"--calculate-kv-scales --enable-mamba-cache-stochastic-rounding", SWITCH, .note = NO_EFFECT},
    {"--kv-cache-dtype-skip-layers", VALUES, .note = NO_EFFECT},
    ONLY("--mamba-cache-dtype --mamba-ssm-cache-dtype", "auto float32",
         "recurrent state is float32; leave it out"),
    {"--quantization -q", VALUE, "awq awq_marlin", .means = "--quantization=awq"},
    {"--quantization -q", VALUE, "gptq gptq_marlin", .means = "--quantization=gptq"},
    {"--quantization -q", VALUE, "modelopt*", .means = "--quantization=modelopt"},
    {"--quantization -q", VALUE, "moe_wna16", .means = "--quantization=int"},
    {"--quantization -q", VALUE, "fp8", .means = "--quantization=fp8"},
    {"--quantization -q", VALUE, "mxfp4", .means = "--quantization=mxfp4"},
    {"--quantization -q", VALUE, "compressed[-_]tensors",
     .means = "--quantization=compressed-tensors"},
    ONLY("--quantization -q", "none", "to quantize a 16-bit model, give --quantize int8 or int4"),

    /* ---- Replies ---- */
    {"--enable-auto-tool-choice --enable-reasoning --enable-prompt-tokens-details "
     "--enable-tokenizer-info-endpoint", SWITCH},
    {"--reasoning-parser", VALUE, "none *_append_think",
     .note = "reasoning always has a field of its own, apart from the content"},
    {"--tool-call-parser --reasoning-parser --guided-decoding-backend", VALUE},
    {"--tool-parser-plugin --reasoning-parser-plugin", VALUE,
     .note = "the file is not run; the chat template decides how replies are parsed"},
    {"--chat-template-content-format", VALUE, "auto"},
    {"--chat-template-content-format", VALUE,
     .note = "content is a list where the template reads one, and else a string"},
    {"--structured-outputs-config.backend --structured-outputs-config.reasoning_parser", VALUE},
    {"--structured-outputs-config", VALUE, .by_member = true,
     .lacks = "constraints have no settings; leave it out"},
    {"--guided-decoding-disable-*", SWITCH, .lacks = "constraints have no settings; leave it out"},
    {"--reasoning-config", VALUES, .lacks = "the chat template gives reasoning's tags"},
    {"--generation-config", VALUE, "vllm", .is_default = true,
     .means = "--temperature=1 --top-k=0 --top-p=1 --min-p=0 --repetition-penalty=1"},
    ONLY("--generation-config", "auto", "give that folder's values with " SAMPLING),
    {SAMPLING ".temperature", VALUE, .means = "--temperature"},
    {SAMPLING ".top_k", VALUE, "-1", .means = "--top-k=0"},
    {SAMPLING ".top_k", VALUE, .means = "--top-k"},
    {SAMPLING ".top_p", VALUE, .means = "--top-p"},
    {SAMPLING ".min_p", VALUE, .means = "--min-p"},
    {SAMPLING ".repetition_penalty", VALUE, .means = "--repetition-penalty"},
    {SAMPLING ".presence_penalty", VALUE, .means = "--presence-penalty"},
    {SAMPLING ".frequency_penalty", VALUE, .means = "--frequency-penalty"},
    {SAMPLING ".max_new_tokens", VALUE, .means = "--max-tokens",
     .note = "this is a default, and a request may ask for more"},
    {SAMPLING ".attn_temperature_tuning", VALUE, .means = "--hf-overrides.attn_temperature_tuning"},
    {SAMPLING, VALUE, .by_member = true, .note = "it is no sampling setting, and has no effect"},
    {"--max-logprobs", VALUE, "[0-9] 1[0-9] 20"},
    {"--max-logprobs", VALUE, .note = "a request for more than 20 is still refused"},
    ONLY("--logprobs-mode", "raw_logprobs", "log-probabilities are the model's own"),
    ONLY("--response-role", "assistant", "a reply's role is assistant"),
    {"--enable-force-include-usage", SWITCH, .lacks = "send stream_options.include_usage"},
    {"--exclude-tools-when-tool-choice-none", SWITCH, .lacks = "send such a request no tools"},
    {"--trust-request-chat-template", SWITCH,
     .note = "a request with a template is still refused; give the server --chat-template FILE"},
    {"--enable-prompt-embeds", SWITCH, .note = "a request with embeddings is still refused"},
    {"--return-tokens-as-token-ids --enable-request-id-headers --enable-per-request-metrics "
     "--enable-return-routed-experts --enable-sleep-mode --grpc", SWITCH,
     .lacks = "the server has no such feature"},
    {"--logits-processors --middleware --worker-cls --worker-extension-cls --scheduler-cls "
     "--io-processor-plugin", VALUES, .lacks = NO_PYTHON},
    {"--tool-server", VALUES, .lacks = "the server runs no tools; its clients do"},

    /* ---- Images and sound ---- */
    {"--language-model-only --skip-mm-profiling", SWITCH},
    {"--limit-mm-per-prompt", VALUE, "0", .by_member = true},
    {"--limit-mm-per-prompt", VALUE, .note = TEXT_ONLY},
    {"--disable-chunked-mm-input --disable-mm-preprocessor-cache --enable-mm-embeds "
     "--interleave-mm-strings", SWITCH, .note = TEXT_ONLY},
    {"--mm-encoder-tp-mode --mm-encoder-attn-backend --mm-processor-* --mm-shm-* "
     "--media-io-kwargs --allowed-local-media-path --video-pruning-rate", VALUE, .note = TEXT_ONLY},
    {"--allowed-media-domains", VALUES, .note = TEXT_ONLY},

    /* ---- Devices and machines ---- */
    {"--tensor-parallel", VALUE, .means = "--tp"}, /* vLLM takes any start of a name */
    {"--pipeline-parallel", VALUE, .means = "--pp"},
    {"--kv-cache-memory", VALUE, .means = "--kv-memory"},
    {"--device-memory-utilization", VALUE, .means = "--gpu-memory-utilization"},
    {"--device-ids", VALUE, .means = "--gpus"},
    {"--disable-custom-all-reduce", SWITCH, .means = "--allreduce=nccl"},
    ONLY("--data-parallel-size -dp --data-parallel-size-local -dpl", "1", ONE_COPY),
    {"--data-parallel-* -dp?", VALUES, .lacks = ONE_COPY},
    ONLY("--decode-context-parallel-size -dcp --prefill-context-parallel-size -pcp", "1",
         "a sequence's tokens are not split between ranks; leave it out"),
    ONLY("--distributed-executor-backend", "mp uni",
         "one machine needs no executor, so leave it out; for several, " MACHINES),
    ONLY("--nnodes", "1", MACHINES),
    ONLY("--node-rank", "0", MACHINES),
    {"--headless --worker-use-ray", SWITCH, .lacks = MACHINES},
    {"--master-addr --master-port --ray-*", VALUES, .lacks = MACHINES},
    ONLY("--cpu-offload-gb", "0 0.0",
         "weights stay on their devices; see what fits with `infer plan`, or give --quantize"),
    {"--kv-transfer-config --kv-events-config --kv-offloading-*", VALUES,
     .lacks = "the KV cache stays in this server's devices"},
    {"--num-gpu-blocks-override", VALUES, .lacks = "give --kv-memory SIZE"},

    /* ---- Drafts. The settings of a method that we lack would not suit ours ---- */
    {DRAFTS("method") " " DRAFTS("model") " --spec-method --speculative-model", VALUE,
     "ngram ngram_gpu ?ngram? suffix", .means = "--speculate=ngram"},
    {DRAFTS("method") " --spec-method", VALUE, "draft_model"},
    {DRAFTS("method") " --spec-method", VALUE, .note = OTHER_DRAFTS, .silences = "--spec* -sc"},
    {DRAFTS("model") " --spec-model --speculative-model", VALUE,
     "*eagle* *speculator* *medusa* *dflash* *gemma-4-*-assistant*",
     .note = OTHER_DRAFTS, .silences = "--spec* -sc"},
    {DRAFTS("model") " --spec-model --speculative-model", VALUE, .means = "--draft-model"},
    {DRAFT_COUNT, VALUE, .above = INFER_MAX_DRAFT_TOKENS,
     .note = "that is past the limit, so each step guesses as many tokens as pay"},
    {DRAFT_COUNT, VALUE, .means = "--draft-tokens"},
    {DRAFTS("draft_tensor_parallel_size") " --speculative-draft-tensor-parallel-size", VALUE,
     .means = "--draft-tp"},
    {"--speculative-config -sc", VALUE, .by_member = true, .note = NO_EFFECT},

    /* ---- Scheduling and kernels, which change no reply ---- */
    {"--enable-chunked-prefill", SWITCH, SWITCH_OFF,
     .note = "a long prompt is still read in steps, of --step-tokens"},
    {"--enable-chunked-prefill --async-scheduling", SWITCH},
    CAP("--max-num-batched-tokens", "--step-tokens", INFER_MAX_STEP_TOKENS),
    CAP("--max-num-seqs", "--max-sequences", INFER_MAX_SEQUENCES),
    ONLY("--scheduling-policy", "fcfs", "requests have no priorities"),
    {"--max-num-queued-reqs", VALUES, .lacks = "give --max-queue N"},
    {"--enable-eplb --enable-dbo --enable-ep-weight-filter --enable-flashinfer-autotune "
     "--disable-cascade-attn --disable-hybrid-kv-cache-manager --kv-sharing-fast-prefill "
     "--disable-frontend-multiprocessing --use-v2-block-manager --numa-bind -O[0-3] "
     "--disable-async-output-proc", SWITCH, .note = NO_EFFECT},
    {"--block-size --swap-space --compilation-config -cc --optimization-level -O --kernel-config "
     "--attention-config -ac --attention-backend --moe-backend --linear-backend --mamba-backend "
     "--gdn-prefill-backend --all2all-backend --eplb-config --expert-placement-strategy "
     "--mamba-cache-mode --mamba-block-size --max-cudagraph-capture-size --max-seq-len-to-capture "
     "--performance-mode --stream-interval --num-scheduler-steps --long-prefill-token-threshold "
     "--prefix-caching-hash-algo --api-server-count --model-impl --model-loader-extra-config "
     "--safetensors-load-strategy --max-parallel-loading-workers --additional-config "
     "--max-num-partial-prefills --max-long-partial-prefills --scheduler-delay-factor "
     "--preemption-mode --ubatch-size --dbo-* --num-redundant-experts --mamba-cache-philox-rounds "
     "--ngram-prompt-lookup-* --tokenizer-pool-* --distributed-timeout-seconds",
     VALUE, .note = NO_EFFECT},
    {"--cudagraph-capture-sizes --cuda-graph-sizes --ignore-patterns", VALUES, .note = NO_EFFECT},

    /* ---- Access and logs ---- */
    {"--allowed-origins", VALUE, .by_member = true, .means = "--allow-origin"},
    {"--allow-credentials", SWITCH, .lacks = "pages send a key, and no cookies; see --allow-origin"},
    ONLY("--allowed-methods --allowed-headers", "[[]\"[*]\"]", "give only --allow-origin"),
    {"--ssl-* --enable-ssl-refresh", VALUES,
     .lacks = "the server has no TLS; put a proxy in front of it"},
    {"--uds --root-path", VALUES,
     .lacks = "the server answers at the root of a TCP port; put a proxy in front of it"},
    {"--disable-log-requests --disable-log-stats --disable-uvicorn-access-log "
     "--disable-fastapi-docs", SWITCH},
    {"--max-log-len --disable-access-log-for-endpoints", VALUE},
    {"--uvicorn-log-level --log-level", VALUE, "debug trace", .means = "--verbose=" SWITCH_ON},
    {"--uvicorn-log-level --log-level", VALUE},
    {"--enable-log-requests --enable-log-outputs", SWITCH, .means = "--verbose=" SWITCH_ON,
     .note = "each request's route and status are logged, but never its text"},
    {"--log-config-file", VALUE, .note = NO_EFFECT},
    {"--log-error-stack --aggregate-engine-logging", SWITCH, .note = NO_EFFECT},
    {"--otlp-traces-endpoint --collect-detailed-traces --profiler-config", VALUES,
     .lacks = "there are no traces; see /metrics, and `infer bench --profile`"},
    {"--enable-metrics --enable-mfu-metrics --kv-cache-metrics --cudagraph-metrics "
     "--enable-server-load-tracking", SWITCH,
     .lacks = "only `infer serve` has metrics, at /metrics"},

    /* ---- Its other commands ---- */
    {"--input-file -i --output-file -o", VALUE, "http://* https://*",
     .lacks = "name a file, or - for a pipe from curl or to it"},
    {"--output-tmp-dir", VALUE, .note = NO_EFFECT},
    {"--quick", VALUE, .means = "--prompt"},
    {"--url", VALUES, .lacks = "`infer chat` loads the model itself, and is no server's client"},
};
// clang-format on

/* Copies the next of the words with spaces between them. */
static bool next_word(const char **words, char word[MAX_WORD_BYTES]) {
    *words += strspn(*words, " ");
    int length = (int)strcspn(*words, " ");
    snprintf(word, MAX_WORD_BYTES, "%.*s", length, *words);
    *words += length;
    return length > 0;
}

static bool matches(const char *patterns, const char *word, int how) {
    char pattern[MAX_WORD_BYTES];
    while (next_word(&patterns, pattern))
        if (fnmatch(pattern, word, how) == 0)
            return true;
    return false;
}

bool vllm_matches(const char *patterns, const char *word) {
    return matches(patterns, word, 0);
}

static bool takes_value(const vllm_flag *row, const char *value) {
    int64_t count;
    if (row->above)
        return parse_length(value, &count) && count > row->above;
    if (row->values)
        return matches(row->values, value, FNM_CASEFOLD);
    return row->takes != TAKES_NOTHING || strcmp(value, SWITCH_ON) == 0;
}

const vllm_flag *vllm_flag_find(const char *name, const char *value) {
    for (const vllm_flag *row = ROWS; row < ROWS + COUNT_OF(ROWS); row++)
        if (vllm_matches(row->names, name) && (!value || takes_value(row, value)))
            return row;
    return NULL;
}

void vllm_flag_suggest(suggestion *nearest, char word[MAX_WORD_BYTES]) {
    char name[MAX_WORD_BYTES];
    for (const vllm_flag *row = ROWS; row < ROWS + COUNT_OF(ROWS); row++) {
        for (const char *names = row->names; next_word(&names, name);) {
            if (strpbrk(name, ".*?["))
                continue;
            suggestion_consider(nearest, name);
            if (nearest->word == name)
                nearest->word = memcpy(word, name, sizeof name);
        }
    }
}
