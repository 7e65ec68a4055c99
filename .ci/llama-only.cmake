# llama-cpp-python forces this on, and never loads that library, which takes half of the build's time.
set(LLAMA_BUILD_COMMON OFF)
