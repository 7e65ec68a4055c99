# Included by llama.cpp's build. Most of its compile time would go into optimizing code that no check waits for.
function(optimize target level)
    target_compile_options(${target} PRIVATE ${level})
endfunction()

function(optimize_files target level)
    get_target_property(folder ${target} SOURCE_DIR)
    list(TRANSFORM ARGN PREPEND ${folder}/)
    set_source_files_properties(${ARGN} TARGET_DIRECTORY ${target} PROPERTIES COMPILE_OPTIONS ${level})
endfunction()

function(shorten_the_build)
    # The arithmetic is in ggml, which stays as it is.
    optimize(llama -O0)
    optimize_files(llama -O3 llama-vocab.cpp unicode.cpp llama-impl.cpp llama-sampler.cpp)
    if(LLAMA_BUILD_SERVER)
        optimize(mtmd -O0)
        optimize(llama-server-impl -O0)
        optimize(cpp-httplib -O1)
        optimize(llama-common -O1)
        optimize_files(llama-common -O0 arg.cpp download.cpp)
        optimize(server-context -O1)
        optimize_files(server-context -O0 server-tools.cpp server-realtime.cpp server-decision.cpp server-mcp.cpp)
    endif()
endfunction()
cmake_language(DEFER CALL shorten_the_build)

if(NOT LLAMA_BUILD_SERVER)
    # llama-cpp-python forces this on, and never loads that library.
    set(LLAMA_BUILD_COMMON OFF)
endif()
