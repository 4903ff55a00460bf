# cmake -DTOP=FOLDER -DSYSTEM=TEXT -DOUTPUT=FILE -P build_id.cmake
# Defines vb_build_id, a digest of the sources and of the system whose ABI lays out their structs.
file(GLOB_RECURSE files RELATIVE ${TOP} ${TOP}/src/*.[ch] ${TOP}/include/*.h)
set(digests ${SYSTEM})
foreach(file IN LISTS files)
	file(SHA256 ${TOP}/${file} digest)
	string(APPEND digests ${digest})
endforeach()
string(SHA256 id ${digests})
string(SUBSTRING ${id} 0 12 id)
file(WRITE ${OUTPUT} "#include \"base/build_id.h\"\nconst char vb_build_id[] = \"${id}\";\n")
