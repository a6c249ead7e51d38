/* A reply in each form. It reasons "Hmm.", and then calls f(s="a\n\"b", n=2) and now(). */
#pragma once

#define S(text) "\xfe" text "\xff"
#define THOUGHT "<think>\nHmm.\n</think>\n\n"
#define F_JSON "{\"s\": \"a\\n\\\"b\", \"n\": 2}"
#define F_CALL "f " F_JSON ";"
#define BOTH_CALLS F_CALL "now {};"

#define DEEPSEEK(word) S("<｜tool▁" word "｜>")
#define DEEPSEEK_CALL(body) DEEPSEEK("call▁begin") body DEEPSEEK("call▁end")
#define FENCED(name, json) "function" DEEPSEEK("sep") name "\n```json\n" json "\n```"
#define DSML(tag) S("｜DSML｜") tag
#define DSML_PARAMETER(key, flag, value)                                                           \
    "<" DSML("parameter name=\"" key "\" string=\"" flag "\">") value "</" DSML("parameter>\n")
#define KIMI_CALL(id, json)                                                                        \
    S("<|tool_call_begin|>")                                                                       \
    "functions." id S("<|tool_call_argument_begin|>") json S("<|tool_call_end|>")
#define GEMMA_STRING(text) S("<|\"|>") text S("<|\"|>")
#define HARMONY(header) S("<|channel|>") header S("<|message|>")
#define HARMONY_NEXT S("<|end|>") S("<|start|>") "assistant"

static const struct {
    const char *source; /* enough of a template to tell its form */
    const char *reply, *calls;
} samples[] = {
    {"<think></think><tool_call>",
     THOUGHT "<tool_call>\n{\"name\": \"f\", \"arguments\": " F_JSON "}\n</tool_call>\n"
             "<tool_call>\n{\"name\": \"now\", \"arguments\": {}}\n</tool_call>",
     BOTH_CALLS},
    {"</think><tool_call><parameter=",
     THOUGHT "<tool_call>\n<function=f>\n<parameter=s>\na\n\"b\n</parameter>\n<parameter=n>\n2\n"
             "</parameter>\n</function>\n</tool_call>\n<tool_call>\n<function=now>\n</function>\n"
             "</tool_call>",
     BOTH_CALLS},
    {"</think><tool_call><arg_key>",
     THOUGHT "<tool_call>f\n<arg_key>s</arg_key>\n<arg_value>a\n\"b</arg_value>\n<arg_key>n"
             "</arg_key><arg_value>2</arg_value></tool_call><tool_call>now</tool_call>",
     BOTH_CALLS},
    {"<|channel|>",
     HARMONY("analysis") "Hmm." HARMONY_NEXT HARMONY(
         "commentary to=functions.f " S("<|constrain|>") "json") F_JSON,
     F_CALL},
    {"</think><｜tool▁sep｜>```json",
     THOUGHT DEEPSEEK("calls▁begin") DEEPSEEK_CALL(FENCED("f", F_JSON)) "\n" DEEPSEEK_CALL(
         FENCED("now", "{}")) DEEPSEEK("calls▁end"),
     BOTH_CALLS},
    {"</think><｜tool▁sep｜>",
     THOUGHT DEEPSEEK("calls▁begin") DEEPSEEK_CALL("f" DEEPSEEK("sep") F_JSON)
         DEEPSEEK_CALL("now" DEEPSEEK("sep") "{}") DEEPSEEK("calls▁end"),
     BOTH_CALLS},
    {"</think>｜DSML｜",
     THOUGHT "<" DSML("function_calls>\n<") DSML("invoke name=\"f\">\n") DSML_PARAMETER(
         "s", "true", "a\n\"b") DSML_PARAMETER("n", "false", "2") "</" DSML("invoke>\n<")
         DSML("invoke name=\"now\">\n</") DSML("invoke>\n</") DSML("function_calls>"),
     BOTH_CALLS},
    {"</think><|im_middle|>",
     THOUGHT S("<|tool_calls_section_begin|>") KIMI_CALL("f:0", F_JSON) KIMI_CALL("now:1", "{}")
         S("<|tool_calls_section_end|>"),
     BOTH_CALLS},
    {"</think><minimax:tool_call>",
     THOUGHT "<minimax:tool_call>\n<invoke name=\"f\">\n<parameter name=\"s\">a\n\"b</parameter>\n"
             "<parameter name=\"n\">2</parameter>\n</invoke>\n<invoke name=\"now\">\n</invoke>\n"
             "</minimax:tool_call>",
     BOTH_CALLS},
    {"<channel|><|tool_call>",
     S("<|channel>") "thought\nHmm.\n" S("<channel|>") S("<|tool_call>") "call:f{s:" GEMMA_STRING(
         "a\n\"b") ",n:2}" S("<tool_call|>") S("<|tool_call>") "call:now{}" S("<tool_call|>"),
     BOTH_CALLS},
    {"[/THINK][TOOL_CALLS][ARGS]",
     S("[THINK]") "Hmm." S("[/THINK]") S("[TOOL_CALLS]") "f" S("[ARGS]")
         F_JSON S("[TOOL_CALLS]") "now" S("[ARGS]") "{}",
     BOTH_CALLS},
    {"</think>[TOOL_CALLS]",
     THOUGHT S("[TOOL_CALLS]") "[{\"name\": \"f\", \"arguments\": " F_JSON
                               "}, {\"name\": \"now\", \"arguments\": {}}]",
     BOTH_CALLS},
    {"</think><TOOLCALL>",
     THOUGHT "<TOOLCALL>[{\"name\": \"f\", \"arguments\": " F_JSON
             "}, {\"name\": \"now\", \"arguments\": {}}]</TOOLCALL>",
     BOTH_CALLS},
    {"</think><|start_header_id|>parameters",
     THOUGHT "{\"name\": \"f\", \"parameters\": " F_JSON "}", F_CALL},
    {"</think>[func_name1(", THOUGHT "[f(s=\"a\\n\\\"b\", n=2), now()]", BOTH_CALLS},
};
