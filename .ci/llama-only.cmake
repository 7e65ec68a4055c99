# llama-cpp-python forces this on, and never loads that library, which is most of the time that the build takes.
set(LLAMA_BUILD_COMMON OFF)
