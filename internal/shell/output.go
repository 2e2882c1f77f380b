package shell

import (
	"path"
	"strings"
)

// What a program prints, where that can be told. "=text" is that text, with * for an unknown part.
const (
	printsNothing   = "nothing"
	printsArguments = "arguments"
	printsFormat    = "format"
	printsInput     = "input"
	printsLines     = "lines"
	printsDownload  = "download"
	printsFound     = "found"
	printsNames     = "names"
	printsPaths     = "paths"
	printsProgram   = "program"
	printsAbsolute  = "absolute"
	printsDirname   = "dirname"
	printsBasename  = "basename"
	printsUnknown   = "unknown"
)

func outputNames() []string {
	return []string{
		printsNothing, printsArguments, printsFormat, printsInput, printsLines, printsDownload, printsFound, printsNames,
		printsPaths, printsProgram, printsAbsolute, printsDirname, printsBasename, printsUnknown,
	}
}

// output returns what the call prints.
func (c *call) output(args []value) value {
	a := c.a
	if c.prints == printsDownload {
		return c.download()
	}
	if !a.listening {
		return value{}
	}
	input := a.stdin
	if len(c.input) > 0 {
		input = a.join(c.input, "")
	}
	switch c.prints {
	case printsNothing:
		return value{}
	case printsArguments:
		return a.echo(args)
	case printsFormat:
		return a.printf(args)
	case printsInput:
		return input
	case printsLines:
		return value{input.text, input.marks&^markFile | markInexact}
	case printsNames, printsPaths, printsProgram, printsAbsolute, printsDirname, printsBasename:
		return c.printedPaths()
	}
	if text, ok := strings.CutPrefix(c.prints, "="); ok {
		return value{text: strings.ReplaceAll(text, "*", Unknown) + "\n"}
	}
	return input.derived()
}

// download marks what a fetch prints and saves.
func (c *call) download() value {
	a, command := c.a, c.command()
	if len(command.Hosts) == 0 {
		return unknown
	}
	fetched := value{Unknown, markDownloaded}
	for _, access := range command.Accesses {
		if access.Op == OpWrite {
			a.track(access.Path, file{content: fetched})
		}
	}
	for _, arg := range c.arguments {
		if arg.role == roleHost && len(c.writes) > 0 {
			name, _, _ := strings.Cut(arg.text, "?")
			a.track(a.resolve(c.dir, value{text: path.Base(name)}).text, file{content: fetched})
		}
	}
	return fetched
}

func (c *call) printedPaths() value {
	a := c.a
	var lines []value
	for _, arg := range c.arguments {
		if !arg.operand || c.prints == printsPaths && arg.role != roleRead {
			continue
		}
		line := value{arg.text, arg.marks &^ markUnset}
		switch c.prints {
		case printsNames:
			if !line.is(markGlob) {
				line = value{text: "./" + Unknown}
			}
		case printsPaths:
			if !line.is(markGlob) {
				line.text += "/" + Unknown
			}
		case printsProgram:
			if !strings.Contains(line.text, "/") {
				line.text = "/usr/bin/" + line.text
			}
		case printsAbsolute:
			line = a.absolute(c.dir, line)
		case printsDirname:
			if line.text = path.Dir(strings.TrimSuffix(line.text, "/")); arg.opaque() || arg.text == "/bin/bash" {
				line = unknown
			}
		case printsBasename:
			if line.text = path.Base(line.text); len(c.operands) == 2 {
				return line.with(strings.TrimSuffix(line.text, c.operands[1].text) + "\n")
			}
		}
		lines = append(lines, line)
	}
	if len(lines) == 0 {
		lines = append(lines, value{text: "./" + Unknown})
		if c.prints == printsAbsolute {
			lines[0] = c.dir
		}
	}
	return a.join(append(lines, value{}), "\n")
}

func (a *analyzer) echo(args []value) value {
	end, escapes := "\n", false
	for len(args) > 0 && isOption(args[0]) && strings.Trim(args[0].text[1:], "neE") == "" {
		if escapes = escapes || strings.Contains(args[0].text, "e"); strings.Contains(args[0].text, "n") {
			end = ""
		}
		args = args[1:]
	}
	out := a.join(args, " ")
	if escapes {
		out.text = unescape(out.text, '\n')
	}
	return out.with(out.text + end)
}

// printf takes a NUL for a line end, which is how `xargs -0` and `read -d` would take it.
func (a *analyzer) printf(args []value) value {
	if len(args) > 0 && args[0].text == "--" {
		args = args[1:]
	}
	if len(args) == 0 || args[0].text == "-v" {
		return value{}
	}
	format := args[0].with(unescape(args[0].text, '\n'))
	args = args[1:]
	var pieces []value
	for {
		unused := len(args)
		a.spend(len(format.text))
		for rest := format.text; rest != ""; {
			before, directive, found := strings.Cut(rest, "%")
			a.spend(wordCost)
			pieces = append(pieces, format.with(before))
			if !found || directive == "" {
				break
			}
			verb := min(len(directive)-len(strings.TrimLeft(directive, "-+ #0123456789.*")), len(directive)-1)
			rest = directive[verb+1:]
			switch {
			case directive[0] == '%':
				pieces = append(pieces, value{text: "%"})
				continue
			case len(args) == 0:
				continue
			case directive[0] == 's' || directive[0] == 'd':
				pieces = append(pieces, args[0])
			case directive[0] == 'b':
				pieces = append(pieces, args[0].with(unescape(args[0].text, '\n')))
			default:
				pieces = append(pieces, args[0].derived())
			}
			args = args[1:]
		}
		if len(args) == 0 || len(args) == unused {
			return a.join(pieces, "")
		}
	}
}
