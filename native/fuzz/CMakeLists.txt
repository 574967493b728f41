# Link a library to this publicly, and both it and its fuzz targets get the sanitizers.
set(sanitizers -fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all)
add_library(seqassets_sanitizers INTERFACE)
target_compile_options(seqassets_sanitizers INTERFACE ${sanitizers} -g1 -fno-omit-frame-pointer)
target_compile_definitions(seqassets_sanitizers INTERFACE _GLIBCXX_ASSERTIONS SEQASSETS_SANITIZED)
target_link_options(seqassets_sanitizers INTERFACE ${sanitizers})

add_library(seqassets_seeded STATIC seeded.cpp)
target_include_directories(seqassets_seeded PUBLIC .)
target_link_libraries(seqassets_seeded PUBLIC seqassets_sanitizers seqassets_warnings)
