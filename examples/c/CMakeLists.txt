cmake_minimum_required(VERSION 3.16)
project(RushlightExamples LANGUAGES C)

find_package(Rushlight 0.1 REQUIRED)
add_compile_options(-std=c11 -Wall -Wextra -Werror)

add_executable(iris iris.c)
target_link_libraries(iris Rushlight::rushlight)

add_executable(sine sine.c)
target_link_libraries(sine Rushlight::static)

add_executable(classify classify.c)
target_link_libraries(classify Rushlight::rushlight)
