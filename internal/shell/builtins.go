package shell

import (
	"slices"
	"strconv"
	"strings"
)

// builtin follows what a builtin does to the shell's own state. The catalog covers the rest.
func (a *analyzer) builtin(name string, args []value) {
	switch name {
	case "cd", "pushd":
		a.cd(name, args)
	case "popd":
		if stack := a.get(nameDirStack).values; len(stack) > 0 {
			a.changeDir(stack[len(stack)-1])
			a.set(nameDirStack, binding{values: stack[:len(stack)-1]})
		}
	case "exit":
		a.exited = true
	case "set":
		a.setPositional(args)
	case "shift":
		a.shift(args)
	case "unset":
		a.unset(args)
	case "export", "declare", "local", "readonly", "typeset":
		for _, arg := range args {
			a.assignWord(arg)
		}
	case "read":
		a.read(args)
	case "mapfile", "readarray", "getopts":
		if len(args) > 0 {
			a.checkSubscript(args[len(args)-1])
			a.set(args[len(args)-1].text, binding{values: a.lines(), unordered: true})
		}
	case "printf":
		if len(args) > 1 && args[0].text == "-v" {
			a.assignText(args[1].text, a.printf(args[2:]))
		}
	case "let":
		for _, arg := range args {
			a.operand(arg)
		}
	case "test", "[":
		for i, arg := range args {
			if i > 0 && args[i-1].text == "-v" {
				a.checkSubscript(arg)
			}
		}
	}
}

func isOption(v value) bool { return len(v.text) > 1 && v.text[0] == '-' }

func (a *analyzer) cd(name string, args []value) {
	for len(args) > 0 && isOption(args[0]) {
		args = args[1:]
	}
	if name == "pushd" {
		stack := a.get(nameDirStack).values
		a.spend(16 * len(stack))
		a.set(nameDirStack, binding{values: append(slices.Clone(stack), a.dir())})
	}
	switch {
	case len(args) == 0:
		a.changeDir(a.variable("HOME"))
	case args[0].text == "-":
		a.changeDir(a.variable("OLDPWD"))
	default:
		a.changeDir(args[0])
	}
}

func (a *analyzer) changeDir(to value) {
	from := a.dir()
	if to = a.absolute(from, to); to == from {
		return
	}
	possible := []binding{scalar(to)}
	a.set("OLDPWD", scalar(from))
	a.set("PWD", possible...)
	a.set(nameDir, possible...)
}

func (a *analyzer) setPositional(args []value) {
	for i := 0; i < len(args); i++ {
		switch text := args[i].text; {
		case text == "--":
			a.set(namePositional, positional(args[i+1:]))
			return
		case !isOption(args[i]) && !strings.HasPrefix(text, "+"):
			a.set(namePositional, positional(args[i:]))
			return
		case strings.HasSuffix(text, "o"):
			i++
		}
	}
}

func positional(args []value) binding {
	return binding{values: args, unordered: len(args) == 1 && args[0].text == Unknown}
}

func (a *analyzer) shift(args []value) {
	b, n := a.get(namePositional), 1
	if len(args) > 0 {
		var err error
		n, err = strconv.Atoi(args[0].text)
		b.unordered = b.unordered || err != nil
	}
	if !b.unordered && n >= 0 && n <= len(b.values) {
		b.values = b.values[n:]
	}
	a.set(namePositional, b)
}

func (a *analyzer) unset(args []value) {
	for _, arg := range args {
		a.checkSubscript(arg)
		if a.names[arg.text+functionSuffix] != nil {
			a.set(arg.text+functionSuffix, binding{unset: true})
		}
		if arg.text == "IFS" {
			a.set(arg.text, initial(arg.text))
		} else if args[0].text != "-f" && arg.text != nameDir {
			a.set(arg.text, binding{unset: true})
		}
	}
}

// lines returns the lines that stdin may hold.
func (a *analyzer) lines() []value {
	lines := a.split(a.stdin, "\n")
	if len(lines) == 0 || len(lines) > maxPossibilities {
		lines = append(lines[:min(len(lines), maxPossibilities-1)], a.stdin.derived())
	}
	return lines
}

func (a *analyzer) read(args []value) {
	array := false
	for len(args) > 0 && isOption(args[0]) {
		last := args[0].text[len(args[0].text)-1:]
		array = array || last == "a"
		if args = args[1:]; strings.Contains("dinNptu", last) && len(args) > 0 {
			args = args[1:]
		}
	}
	if len(args) == 0 {
		args = []value{{text: "REPLY"}}
	}
	lines := a.lines()
	line := lines[a.pick("read", len(lines))]
	line.marks &^= markFile
	fields := a.split(line, a.separators())
	for i, name := range args {
		switch {
		case array:
			a.checkSubscript(name)
			a.set(name.text, binding{values: fields, unordered: !line.known()})
		case len(args) == 1:
			a.assignText(name.text, line.with(strings.TrimSpace(line.text)))
		case i >= len(fields) || !line.known():
			a.assignText(name.text, line.derived())
		case i == len(args)-1:
			a.assignText(name.text, a.join(fields[i:], " "))
		default:
			a.assignText(name.text, fields[i])
		}
	}
}
