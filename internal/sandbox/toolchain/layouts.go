package toolchain

// layout is one kind of installation. Both lists hold patterns under its prefix.
type layout struct {
	// marks must all exist.
	marks []string
	// parts are shown. They leave out etc and conf, where installers keep registry tokens.
	parts []string
}

func layouts() []layout {
	code := []string{"bin", "lib", "lib64", "libexec", "include"}
	with := func(more ...string) []string { return append(more, code...) }
	return []layout{
		{marks: []string{"pkg/tool", "src/runtime"}, parts: []string{"."}},                            // Go
		{marks: []string{"release", "bin/java"}, parts: []string{"."}},                                // JDK
		{marks: []string{"lib/node_modules"}, parts: code},                                            // Node, nvm, an npm prefix
		{marks: []string{"lib/python3*"}, parts: with("pyvenv.cfg")},                                  // Python, a virtualenv, pipx
		{marks: []string{"lib/ruby"}, parts: code},                                                    // Ruby
		{marks: []string{"lib/rustlib"}, parts: code},                                                 // Rust without rustup
		{marks: []string{"lib/gcc"}, parts: code},                                                     // GCC
		{marks: []string{"lib/clang"}, parts: code},                                                   // LLVM
		{marks: []string{"share/cmake-*"}, parts: []string{"bin", "share/cmake-*"}},                   // CMake
		{marks: []string{"bin/mvn", "boot"}, parts: with("boot", "conf/logging")},                     // Maven
		{marks: []string{"lib/gradle-*.jar"}, parts: code},                                            // Gradle
		{marks: []string{"conda-meta"}, parts: with("condabin", "share", "ssl", "*-conda-linux-gnu")}, // conda
		{marks: []string{"Cellar"}, parts: with("Cellar", "opt", "sbin", "share")},                    // Homebrew
		// pyenv, rbenv and their kin
		{marks: []string{"shims", "versions"}, parts: with("shims", "versions", "version", "plugins", "*env.d")},
	}
}
