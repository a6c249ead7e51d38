# Every build compiles the harnesses, so that they cannot rot. Only that of tools/fuzz links them.
add_library(fuzz_harness OBJECT harness.c)
target_link_libraries(fuzz_harness PUBLIC infer_test_support)
file(GLOB harnesses CONFIGURE_DEPENDS *_fuzz.c)
if(NOT INFER_SANITIZE MATCHES "fuzzer")
  target_sources(fuzz_harness PRIVATE ${harnesses})
  return()
endif()

target_compile_definitions(infer_base PRIVATE ARENA_BLOCK_BYTES=0)
target_compile_definitions(infer_grammar PRIVATE GRAMMAR_MAX_STEPS=400000)
target_compile_definitions(infer_readers PRIVATE MAX_NAME_STEPS=200000)
target_compile_definitions(infer_text PRIVATE JINJA_MAX_STEPS=200000)

# The parts of the engine, server and command that read input. They need no kernels and no sockets.
set(readers
  engine/api engine/chat_api engine/generation_config engine/model_api engine/plan_api
  engine/tokenizer_api server/api_error server/fields server/guards server/protocol
  server/blocks server/choice server/completions_reply server/conversation server/logprobs
  server/messages_reply server/messages_request server/request_body server/responses_reply
  server/metrics server/responses_request
  engine/constraint_api engine/markup_api engine/reply engine/token_bans runtime/sources
  search/hardware search/hardware_fields search/hardware_file search/hardware_write search/units
  cli/arguments cli/config_file cli/flags cli/input cli/operands cli/parser cli/values
  cli/batch/lines cli/batch/results cli/generate/chat_commands cli/vllm/flags cli/vllm/translate
  engine/machines/check_batch engine/machines/check_messages engine/machines/compare
  machines/host machines/notice)
list(TRANSFORM readers REPLACE ".+" "${PROJECT_SOURCE_DIR}/src/\\0.c")
add_library(fuzz_readers STATIC ${readers} ${PROJECT_BINARY_DIR}/src/search/common_cards.c)
target_link_libraries(fuzz_readers PUBLIC infer_frontend infer_models infer_plan infer_markup infer_grammar
  crypto)
target_compile_definitions(fuzz_readers PRIVATE INFER_VERSION="${PROJECT_VERSION}")

add_custom_target(fuzzers)
foreach(harness ${harnesses})
  get_filename_component(name ${harness} NAME_WE)
  add_executable(${name} ${harness})
  target_link_libraries(${name} PRIVATE fuzz_harness fuzz_readers)
  target_link_options(${name} PRIVATE -fsanitize=fuzzer)
  add_dependencies(fuzzers ${name})
endforeach()
