# Builds the libraries with Cargo, and installs them with the header and the files that let CMake
# and pkg-config find them.
cmake_minimum_required(VERSION 3.16)

# A package's manifest has the version. In a checkout, it is the workspace's.
file(STRINGS Cargo.toml version REGEX "^version = " LIMIT_COUNT 1)
if(NOT version)
    file(STRINGS ../../Cargo.toml version REGEX "^version = ")
endif()
string(REGEX MATCH "[0-9.]+" version "${version}")
project(Rushlight VERSION ${version} LANGUAGES C)
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

set(RUSHLIGHT_BUILT "" CACHE PATH "A folder of libraries that Cargo has already built")
set(built "${RUSHLIGHT_BUILT}")
if(NOT built)
    set(built "${PROJECT_BINARY_DIR}/cargo/release")
    find_program(CARGO cargo REQUIRED)
    add_custom_target(cargo ALL
        COMMAND "${CARGO}" build --release -p rushlight-capi --target-dir "${PROJECT_BINARY_DIR}/cargo"
        WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}" USES_TERMINAL VERBATIM)
endif()

# What Rust's standard library needs of the system.
set(system_libraries pthread dl m)
list(TRANSFORM system_libraries PREPEND -l OUTPUT_VARIABLE system_flags)
list(JOIN system_flags " " system_flags)

set(static librushlight.a)
set(shared librushlight${CMAKE_SHARED_LIBRARY_SUFFIX})
foreach(library ${static} ${shared})
    string(REPLACE rushlight rushlight_capi cargo_name ${library})
    install(FILES "${built}/${cargo_name}" TYPE LIB RENAME ${library})
endforeach()
install(FILES include/rushlight.h TYPE INCLUDE)

# Both files find the rest relative to themselves, so an installation can be moved.
set(packages "${CMAKE_INSTALL_LIBDIR}/cmake/Rushlight")
configure_package_config_file(cmake/RushlightConfig.cmake.in RushlightConfig.cmake
    INSTALL_DESTINATION "${packages}" PATH_VARS CMAKE_INSTALL_LIBDIR CMAKE_INSTALL_INCLUDEDIR)
write_basic_package_version_file(RushlightConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES "${PROJECT_BINARY_DIR}/RushlightConfig.cmake"
    "${PROJECT_BINARY_DIR}/RushlightConfigVersion.cmake" DESTINATION "${packages}")

file(RELATIVE_PATH headers "${CMAKE_INSTALL_FULL_LIBDIR}" "${CMAKE_INSTALL_FULL_INCLUDEDIR}")
configure_file(cmake/rushlight.pc.in rushlight.pc @ONLY)
install(FILES "${PROJECT_BINARY_DIR}/rushlight.pc" DESTINATION "${CMAKE_INSTALL_LIBDIR}/pkgconfig")
