package shell

import (
	"slices"
	"strings"
)

// findFiles follows find, and returns the paths that it may print.
func (c *call) findFiles(args []value) value {
	a := c.a
	for len(args) > 0 && slices.Contains([]string{"-H", "-L", "-P", "-O2", "-O3", "--"}, args[0].text) {
		args = args[1:]
	}
	var roots []value
	for len(args) > 0 && !isOption(args[0]) && args[0].text != "(" && args[0].text != "!" {
		roots, args = append(roots, args[0]), args[1:]
	}
	if len(roots) == 0 {
		roots = []value{{text: "."}}
	}
	below := value{"/*", markGlob} // until a test narrows it
	found := func() []value {
		paths := make([]value, len(roots))
		for i, root := range roots {
			a.spend(wordCost + len(root.text) + len(below.text))
			if !below.known() && a.absolute(c.dir, root).text == "/" {
				root = value{"/*", markGlob}
			}
			paths[i] = value{root.text + below.text, root.marks&^markUnset | below.marks}
		}
		return paths
	}
	out, negated := value{}, false
	for len(args) > 0 {
		word := args[0]
		args = args[1:]
		switch word.text {
		case "-exec", "-execdir", "-ok", "-okdir":
			end := slices.IndexFunc(args, func(v value) bool { return v.text == ";" || v.text == "+" })
			if end < 0 {
				end = len(args)
			}
			for _, item := range found() {
				out = a.subshell(func() value { return a.run(a.fill(args[:end], "{}", item)) })
			}
			args = args[min(end+1, len(args)):]
		case "-delete":
			c.recursive = true
			for _, item := range found() {
				c.access(OpDelete, c.dir, item)
			}
		case "-fprint", "-fprint0", "-fprintf", "-fls":
			if len(args) > 0 {
				c.access(OpWrite, c.dir, args[0])
			}
		case "-printf", "-ls":
			out = unknown
		case "-type", "-maxdepth", "-mindepth":
			args = args[min(1, len(args)):]
		case "-depth", "-xdev", "-mount", "-print", "-print0", "-follow":
		case "-name", "-iname", "-path", "-ipath", "-regex", "-iregex", "-newer", "-user", "-size", "-mtime", "-mmin", "-perm":
			if len(args) == 0 {
				break
			}
			if below = (value{text: "/" + Unknown}); strings.HasSuffix(word.text, "name") && !negated {
				below = globbed(value{text: below.text + "/" + args[0].text})
			}
			args = args[1:]
		default:
			if isOption(word) {
				if below.known() {
					below = value{text: "/" + Unknown}
				}
			} else if word.opaque() {
				c.kind = max(c.kind, KindEdit)
			}
		}
		negated = word.text == "!" || word.text == "-not"
	}
	if out.text != "" || !a.listening {
		return out
	}
	return a.join(append(found(), value{}), "\n")
}
