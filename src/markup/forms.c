#include "markup/forms.h"

#include <string.h>

#include "base/markup.h"
#include "markup/tags.h"

#define GAP TAG_GAP

#define HARMONY_MESSAGE RARELY(GAP RARELY("<|constrain|>" GAP) RARELY(TAG_WORD GAP)) "<|message|>"
#define HARMONY_RECIPIENT "to=" USUALLY("functions.") TAG_NAME
#define HARMONY_CHANNEL "<|channel|>" EITHER("commentary", TAG_WORD)

/* The first whose sign a template has is its form. The last has none. */
static const reasoning_form reasoning_forms[] = {
    {.sign = "<|channel|>",
     .start = "<|channel|>analysis" HARMONY_MESSAGE,
     .end = "<|end|>",
     .prefix = "<|start|>assistant",
     .answer = "<|channel|>" EITHER("final", "commentary") HARMONY_MESSAGE,
     .opening = "<|channel|>",
     .closing = "final<|message|>",
     .inner_token = "<|end|>"},
    {.sign = "<channel|>",
     .start = "<|channel>" USUALLY("thought"),
     .end = "<channel|>",
     .prefix = "<|turn>model", /* its template opens no turn after a tool's result */
     .opening = "<|channel>thought",
     .closing = "<channel|>"},
    {.sign = "[/THINK]",
     .start = "[THINK]",
     .end = "[/THINK]",
     .opening = "[THINK]",
     .closing = "[/THINK]"},
    {.start = REASONING_START,
     .end = REASONING_END,
     .opening = REASONING_START,
     .closing = REASONING_END},
};

#define DEEPSEEK(word) "<｜tool▁" word "｜>"
#define DSML "｜DSML｜"
#define DEEPSEEK_SECTION                                                                           \
    .open = USUALLY(DEEPSEEK("calls▁begin") GAP), .close = GAP DEEPSEEK("calls▁end")
#define DEEPSEEK_EXAMPLE(call)                                                                     \
    DEEPSEEK("calls▁begin") DEEPSEEK("call▁begin") call DEEPSEEK("call▁end") DEEPSEEK("calls▁end")

#define LLAMA_START                                                                                \
    RARELY(EITHER("<|python_tag|>", "<|python_start|>" RARELY("<|python_end|>")) GAP)
#define LLAMA_SHARED .at_start = true, .unmarked = true, .end_tokens = {"<|eom_id|>", "<|eom|>"}
#define LLAMA_JSON                                                                                 \
    LLAMA_SHARED, .open = LLAMA_START, .separator = GAP RARELY(";" GAP),                           \
                  .close = RARELY(GAP "<|python_end|>"), .before = "{", .body = BODY_MEMBERS,      \
                  .arguments_key = "parameters"
#define LLAMA_PYTHON                                                                               \
    LLAMA_SHARED, .open = LLAMA_START "[" RARELY(GAP), .separator = RARELY(GAP) "," GAP,           \
                  .close = RARELY(GAP) "]" RARELY("<|python_end|>"), .before = TAG_NAME,           \
                  .written_in = NOTATION_PYTHON
#define JSON_LIST(start, end)                                                                      \
    .open = start GAP "[" GAP, .separator = GAP "," GAP, .close = GAP "]" end, .before = "{",      \
    .body = BODY_MEMBERS
#define HERMES .before = CALL_START GAP "{", .body = BODY_MEMBERS, .after = GAP CALL_END

static const call_form llama_json = {LLAMA_JSON}, llama_python = {LLAMA_PYTHON};

/* Likewise. A pattern that is left out is empty, and the separator is then a gap. */
static const call_form call_forms[] = {
    /* harmony */
    {.signs = {"<|channel|>"},
     .before = EITHER(HARMONY_CHANNEL " " HARMONY_RECIPIENT, HARMONY_RECIPIENT GAP HARMONY_CHANNEL)
         EITHER(" <|constrain|>json<|message|>", HARMONY_MESSAGE),
     .after = RARELY(GAP EITHER("<|call|>", "<|end|>")),
     .at_start = true,
     .single = true,
     .end_tokens = {"<|call|>", "<|return|>"}},
    /* DeepSeek-V3.2 */
    {.signs = {DSML},
     .open = USUALLY("<" DSML "function_calls>" GAP),
     .close = GAP "</" DSML "function_calls>",
     .before = "<" DSML "invoke name=\"" TAG_NAME "\">",
     .body = BODY_PARAMETERS,
     .before_value = GAP "<" DSML "parameter name=\"" TAG_KEY "\" string=\"" TAG_FLAG "\">",
     .after_value = "</" DSML "parameter>",
     .after = GAP "</" DSML "invoke>"},
    /* DeepSeek-V3 and R1 */
    {.signs = {DEEPSEEK("sep"), "```json"},
     DEEPSEEK_SECTION,
     .before = DEEPSEEK("call▁begin") "function" DEEPSEEK("sep") TAG_NAME "\n```json" GAP,
     .after = GAP "```" RARELY(GAP) DEEPSEEK("call▁end"),
     .example = DEEPSEEK_EXAMPLE("function" DEEPSEEK("sep") "NAME\n```json\nARGUMENTS\n```")},
    /* DeepSeek-V3.1 */
    {.signs = {DEEPSEEK("sep")},
     DEEPSEEK_SECTION,
     .before = DEEPSEEK("call▁begin") TAG_NAME DEEPSEEK("sep"),
     .after = RARELY(GAP) DEEPSEEK("call▁end"),
     .example = DEEPSEEK_EXAMPLE("NAME" DEEPSEEK("sep") "ARGUMENTS")},
    /* Kimi */
    {.signs = {"<|im_middle|>"},
     .open = USUALLY("<|tool_calls_section_begin|>" GAP),
     .close = GAP "<|tool_calls_section_end|>",
     .before = "<|tool_call_begin|>" RARELY(GAP) USUALLY("functions.") TAG_NAME
     ":" TAG_WORD RARELY(GAP) "<|tool_call_argument_begin|>",
     .after = RARELY(GAP) "<|tool_call_end|>",
     .ids = ID_NUMBERED,
     .counted_token = "<|tool_call_begin|>"},
    /* MiniMax */
    {.signs = {"<minimax:tool_call>"},
     .open = USUALLY("<minimax:tool_call>" GAP),
     .close = GAP "</minimax:tool_call>",
     .before = "<invoke name=\"" TAG_NAME "\">",
     .body = BODY_PARAMETERS,
     .before_value = GAP "<parameter name=\"" TAG_KEY "\">",
     .after_value = "</parameter>",
     .after = GAP "</invoke>"},
    /* Gemma 4 */
    {.signs = {"<|tool_call>"},
     .before = "<|tool_call>call:" TAG_NAME,
     .written_in = NOTATION_GEMMA,
     .quote = "<|\"|>",
     .after = RARELY(GAP) "<tool_call|>",
     .end_tokens = {"<|tool_response>"}},
    /* GLM */
    {.signs = {"<arg_key>"},
     .before = CALL_START RARELY(GAP) TAG_NAME,
     .body = BODY_PARAMETERS,
     .before_value = GAP "<arg_key>" TAG_KEY "</arg_key>" GAP "<arg_value>",
     .after_value = "</arg_value>",
     .after = GAP CALL_END,
     .end_tokens = {"<|observation|>", "<|user|>"}},
    /* Qwen3-Coder, Qwen3.5 and Nemotron 3 */
    {.signs = {CALL_START, "<parameter="},
     .before = USUALLY(CALL_START GAP) "<function=" TAG_NAME ">",
     .body = BODY_PARAMETERS,
     .before_value = GAP "<parameter=" TAG_KEY ">" USUALLY("\n"),
     .after_value = USUALLY("\n") "</parameter>",
     .after = GAP "</function>" USUALLY(GAP CALL_END)},
    /* Mistral, from Small 3.2 on */
    {.signs = {"[TOOL_CALLS]", "[ARGS]"},
     .separator = RARELY(GAP),
     .before = "[TOOL_CALLS]" TAG_NAME RARELY("[CALL_ID]" TAG_WORD) USUALLY("[ARGS]"),
     .ids = ID_SHORT},
    /* Mistral before that */
    {.signs = {"[TOOL_CALLS]"}, JSON_LIST("[TOOL_CALLS]", ""), .ids = ID_SHORT},
    /* Nemotron Nano 2 */
    {.signs = {"<TOOLCALL>"}, JSON_LIST("<TOOLCALL>", GAP "</TOOLCALL>")},
    /* Hermes and Qwen, and Llamas that were tuned for it */
    {.signs = {CALL_START}, HERMES},
    /* Llama 3 and 4 */
    {.signs = {"[func_name1("}, LLAMA_PYTHON, .other = &llama_json},
    {.signs = {"<|start_header_id|>", "parameters"},
     LLAMA_JSON,
     .single = true,
     .other = &llama_python},
    {.signs = {"<|header_start|>"}, LLAMA_JSON, .other = &llama_python},
    {HERMES},
};

static bool has_sign(const char *source, const char *sign) {
    return !sign || strstr(source, sign);
}

const reasoning_form *reasoning_form_of(const char *source) {
    const reasoning_form *form = reasoning_forms;
    while (!has_sign(source, form->sign))
        form++;
    return form;
}

const call_form *call_form_of(const char *source) {
    const call_form *form = call_forms;
    while (!has_sign(source, form->signs[0]) || !has_sign(source, form->signs[1]))
        form++;
    return form;
}
