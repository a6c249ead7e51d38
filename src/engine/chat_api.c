/* The public chat functions. */
#include "markup/forms.h"
#include "text/chat.h"
#include "text/tokenizer.h"

infer_status infer_chat_open(const char *folder, const char *template_path,
                             const infer_callbacks *callbacks, infer_chat **chat_out,
                             infer_error *error) {
    if (!chat_open(folder, template_path, callbacks, chat_out, error))
        return error->status;
    if (*chat_out)
        (*chat_out)->usual.call_example = call_form_of((*chat_out)->usual.source)->example;
    return INFER_OK;
}

void infer_chat_close(infer_chat *open_chat) {
    chat_close(open_chat);
}

const char *infer_chat_source(const infer_chat *open_chat) {
    return open_chat->usual.source;
}

static bool render(const chat *self, const char *name, span request, chat_prompt *prompt,
                   infer_error *error) {
    if (!self)
        return FAIL(error, INFER_ERROR_ARGUMENT, "the model has no chat template");
    return chat_render(self, name, request, prompt, error);
}

infer_status infer_chat_tokenize(const infer_chat *open_chat, const infer_tokenizer *open_tokenizer,
                                 const char *name, const char *request, size_t length,
                                 int32_t **tokens, size_t *count, infer_error *error) {
    chat_prompt prompt = {0};
    buffer ids = {0};
    bool ok = render(open_chat, name, (span){request, length}, &prompt, error);
    encode_options options = chat_prompt_options(&prompt);
    ok = ok && tokenizer_encode(open_tokenizer, prompt.text.data, prompt.text.length, &options,
                                &ids, error);
    chat_prompt_free(&prompt);
    if (!ok)
        buffer_free(&ids);
    *tokens = (int32_t *)ids.data;
    *count = ids.length / sizeof **tokens;
    return ok ? INFER_OK : error->status;
}

infer_status infer_chat_render(const infer_chat *open_chat, const char *name, const char *request,
                               size_t length, char **text, size_t *text_length,
                               infer_error *error) {
    chat_prompt prompt = {0};
    bool ok = render(open_chat, name, (span){request, length}, &prompt, error);
    *text = ok ? prompt.text.data : NULL;
    *text_length = ok ? prompt.text.length : 0;
    if (ok)
        prompt.text = (buffer){0};
    chat_prompt_free(&prompt);
    return ok ? INFER_OK : error->status;
}
