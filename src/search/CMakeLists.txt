# The common cards are compiled in, so that neither the library nor the command looks for a file.
set(cards ${PROJECT_SOURCE_DIR}/configs/hardware/cards.yaml)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${cards})
file(READ ${cards} bytes HEX)
string(REGEX REPLACE "(..)" "0x\\1," bytes ${bytes})
file(CONFIGURE OUTPUT common_cards.c CONTENT "const char COMMON_CARDS[] = {${bytes}0};\n")

infer_layer(search USES infer_engine)
target_sources(infer_search PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/common_cards.c)
