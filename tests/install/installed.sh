# shellcheck shell=bash
# lib.sh, and the checks that every kind of installation must pass.
# shellcheck source=lib.sh
. "$HARNESS/lib.sh"

as_nobody() {
	timeout "$PATIENCE" "${as_nobody[@]}" "$@"
}

# Covers the project's folder, in this test's mount namespace, as if it had been deleted.
hide_checkout() {
	mount -t tmpfs tmpfs "$TOP"
	hash -r
}

check_examples() {
	local prefix=$1 example flags
	flags=$(PKG_CONFIG_PATH=$prefix/lib/pkgconfig pkg-config --cflags --libs verbatim)
	for example in graceful_disconnect mad_ping; do
		# shellcheck disable=SC2086
		cc -o "$example" "$prefix/share/doc/verbatim/examples/$example.c" $flags
		as_nobody "./$example"
	done

	mkdir -p project
	cat >project/CMakeLists.txt <<-END
		cmake_minimum_required(VERSION 3.18)
		project(user C CXX)
		find_package(verbatim REQUIRED)
		add_executable(user "$prefix/share/doc/verbatim/examples/graceful_disconnect.c" headers.cc)
		target_link_libraries(user verbatim::verbatim)
	END
	(cd "$prefix/include" && printf '#include <%s>\n' verbatim/*.h) >project/headers.cc
	cmake -S project -B project/build -DCMAKE_PREFIX_PATH="$prefix" >cmake.log
	cmake --build project/build >>cmake.log
	as_nobody project/build/user
}

# completes WORD... : prints what bash would offer for the last word of a verbatim command line.
completes() {
	COMP_WORDS=(verbatim "$@") COMP_CWORD=$#
	_verbatim verbatim
	echo "${COMPREPLY[*]}"
}

# check_installation PREFIX
check_installation() {
	local prefix=$1
	PATH=$prefix/bin:$PATH
	as_nobody verbatim demo >demo.log 2>&1
	[[ $(grep -c ' 100 ok ' demo.log) == 3 ]] || fail "the demo did not show three devices"
	check_examples "$prefix"

	LC_ALL=C.UTF-8 man --warnings --local-file "$prefix/share/man/man1/verbatim.1" >manual.log 2>&1
	expect manual VERBATIM_DEVICE
	reject manual 'warning:'

	# shellcheck source=/dev/null
	. "$prefix/share/bash-completion/completions/verbatim"
	[[ $(completes ru) == run && $(completes run --dev) == --device &&
		$(completes run --device i) == 'iwarp ib' ]] || fail "completion is wrong"
}
