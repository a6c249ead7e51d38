# Makes a target PkgConfig::NAME for each row of system_packages.txt, or names all that is missing.
find_package(PkgConfig)
set(debian_packages "")
set(fedora_packages "")
if(NOT PKG_CONFIG_FOUND)
  set(debian_packages " pkg-config")
  set(fedora_packages " pkgconf")
endif()

set(system_packages ${CMAKE_CURRENT_LIST_DIR}/system_packages.txt)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${system_packages})
file(STRINGS ${system_packages} rows REGEX "^[^#]")
foreach(row ${rows})
  separate_arguments(row UNIX_COMMAND ${row})
  list(POP_FRONT row name module library to_run debian fedora)
  if(PKG_CONFIG_FOUND)
    pkg_check_modules(${name} QUIET IMPORTED_TARGET ${module})
  endif()
  if(NOT ${name}_FOUND)
    string(APPEND debian_packages " ${debian}")
    string(APPEND fedora_packages " ${fedora}")
  endif()
endforeach()

if(debian_packages)
  message(FATAL_ERROR "infer needs system packages that are not installed.\n"
                      " On Debian or Ubuntu: sudo apt install${debian_packages}\n"
                      " On Fedora or RHEL: sudo dnf install${fedora_packages}")
endif()
