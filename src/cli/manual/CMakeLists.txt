add_executable(infer_manual_writer manual.c)
target_link_libraries(infer_manual_writer PRIVATE infer_cli infer)

set(page ${PROJECT_BINARY_DIR}/infer.1)
add_custom_command(OUTPUT ${page} COMMAND infer_manual_writer > ${page} DEPENDS infer_manual_writer)

set(bash ${PROJECT_BINARY_DIR}/completions/infer)
set(zsh ${PROJECT_BINARY_DIR}/completions/_infer)
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/completions)
add_custom_command(OUTPUT ${bash} ${zsh} DEPENDS infer_command
  COMMAND infer_command completions bash > ${bash}
  COMMAND infer_command completions zsh > ${zsh})
add_custom_target(infer_manual ALL DEPENDS ${page} ${bash} ${zsh})
