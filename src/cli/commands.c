#include "cli/commands.h"

#include <string.h>

const command commands[] = {
    {"generate", GENERATE, run_generate, "Chat, or answer a prompt or a file of them",
     "  infer\n"
     "  infer --tp 2 --sharding configs/tp_sharding.yaml --prompt \"Why is the sky blue?\"\n"
     "  infer --model ./my-model --raw --temperature 0 --max-tokens 64 < story.txt\n"
     "  infer --model ./my-model --tokens 1,2,3 --json --logprobs 5\n"
     "  infer --prompts requests.jsonl --max-sequences 64\n"},
    {"chat", GENERATE, run_chat, "Chat, with a message on each line",
     "  infer chat HuggingFaceTB/SmolLM2-360M-Instruct\n"
     "  infer chat --tp 2 --system \"Answer in one sentence.\"\n"},
    {"run-batch", GENERATE, run_batch, "Answer a file of requests, as --prompts does",
     "  infer run-batch -i requests.jsonl -o results.jsonl --model ./my-model\n"
     "  infer run-batch -i requests.jsonl -o results.jsonl --resume\n"},
    {"pull", PULL, run_pull, "Download a model or bring it up to date, and print its folder",
     "  infer pull HuggingFaceTB/SmolLM2-360M-Instruct\n"},
    {"serve", SERVE, run_serve, "Answer OpenAI's and Anthropic's HTTP APIs",
     "  infer serve --tp 2\n"
     "  INFER_API_KEY=secret infer serve ./my-model --host 0.0.0.0 --port 8080\n"},
    {"plan", PLAN, run_plan, "Show what each rank holds, from config.json alone",
     "  infer plan --tp 2\n"
     "  infer plan ./my-model --tp 4 --memory 80GB\n"
     "  infer plan --tp 2,4,8 --memory 80GB --max-context 8192\n"
     "  infer plan --memory 24GB,24GB,12GB --svg plan.svg --export plan.yaml\n"},
    {"verify", VERIFY, run_verify,
     "Compare a plan and a device with one float32 CPU rank, layer by layer",
     "  infer verify --tp 4 --sharding my-plan.yaml\n"
     "  infer verify --tp 3 --dtype float32 --prompt \"Once upon a time\"\n"
     "  infer verify --model ./my-model --random-weights --device cuda --step-tokens 1\n"},
    {"bench", BENCH, run_bench, "Time prefill and decode",
     "  infer bench --tp 1,2 --batch 1,8 --prompt-tokens 128,512 --sharding default,my-plan.yaml\n"
     "  infer bench --baseline old.json --max-regression 5%\n"
     "  infer bench --random-weights --prompt-tokens 2048 --new-tokens 128 --batch 8 --json\n"},
    {"logits", LOGITS, run_logits, "Write the logits after each token as a float32 .npy file",
     "  infer logits --tokens 1,2,3 --output logits.npy\n"
     "  infer logits --prompt \"Once upon a time\" --dtype float32 --output logits.npy\n"},
    {"perplexity", PERPLEXITY, run_perplexity, "Score how well the model predicts a text",
     "  infer perplexity story.txt\n"
     "  infer perplexity book.txt --tp 2 --max-context 1024 --json\n"},
    {"tokenize", TOKENIZE, run_tokenize, "Print the token ids of a text as a JSON array",
     "  infer tokenize < story.txt\n"
     "  infer tokenize --prompt \"Hello, world\"\n"
     "  infer tokenize --messages chat.json | infer detokenize\n"},
    {"detokenize", DETOKENIZE, run_detokenize, "Print the text of token ids",
     "  infer detokenize --tokens 19556,28,905\n"
     "  infer tokenize < story.txt | infer detokenize\n"},
    {"completions", COMPLETIONS, run_completions, "Print a script for the Tab key in bash or zsh",
     "  infer completions bash > ~/.local/share/bash-completion/completions/infer\n"
     "  source <(infer completions zsh)\n"},
    {0},
};

const command *command_find(const char *name) {
    for (const command *each = commands; each->name; each++)
        if (strcmp(each->name, name) == 0)
            return each;
    return NULL;
}
