package shell

import (
	"cmp"
	"path"
	"slices"
	"strings"
)

// role is the part that an argument plays. docs/policy.md describes each.
type role string

const (
	roleText        role = "text"
	roleAttached    role = "attached"
	rolePair        role = "pair"
	roleArchive     role = "archive"
	roleSocket      role = "socket"
	roleRead        role = "read"
	roleWrite       role = "write"
	roleDelete      role = "delete"
	roleMode        role = "mode"
	roleMove        role = "move"
	roleLink        role = "link"
	roleDestination role = "destination"
	roleDir         role = "dir"
	roleUpload      role = "upload"
	roleSetting     role = "setting"

	roleHost         role = "host"
	roleURL          role = "url"
	rolePackage      role = "package"
	roleRepository   role = "repository"
	roleRemoteRead   role = "remote-read"
	roleRemoteWrite  role = "remote-write"
	roleRemoteDelete role = "remote-delete"

	roleCommand     role = "command"
	roleEachInput   role = "each-input"
	rolePlaceholder role = "placeholder"
	roleAssign      role = "assign"
	roleShell       role = "shell"
	roleShellWords  role = "shell-words"
	roleEval        role = "eval"
	roleScript      role = "script"
	roleSource      role = "source"
	roleCode        role = "code"
	roleSed         role = "sed"
	roleAwk         role = "awk"
	roleGitSetting  role = "git-setting"
)

func roleNames() (names []string) {
	for _, r := range []role{
		roleText, roleAttached, rolePair, roleArchive, roleSocket, roleRead, roleWrite, roleDelete, roleMode, roleMove, roleLink, roleDestination, roleDir,
		roleUpload, roleSetting, roleHost, roleURL, rolePackage, roleRepository, roleRemoteRead, roleRemoteWrite,
		roleRemoteDelete, roleCommand, roleEachInput, rolePlaceholder, roleAssign, roleShell, roleShellWords, roleEval,
		roleScript, roleSource, roleCode, roleSed, roleAwk, roleGitSetting,
	} {
		names = append(names, string(r))
	}
	return names
}

// takesRest reports whether all later arguments belong to an operand in this role.
func (r role) takesRest() bool {
	switch r {
	case roleCommand, roleEachInput, roleShell, roleShellWords, roleEval, roleScript, roleSource:
		return true
	}
	return false
}

// perform records what the parsed call does.
func (c *call) perform(argv []value) {
	a := c.a
	for _, p := range c.scope {
		if c.uncertain && p.volatile {
			c.kind = max(c.kind, KindEdit)
		}
		for _, variable := range p.variables {
			if b := a.get(variable.name); !b.unset {
				c.arguments = append(c.arguments, argument{role: variable.role, value: b.first()})
			}
		}
	}
	for _, arg := range c.arguments {
		if arg.role == roleDir {
			c.dir = a.absolute(c.dir, arg.value)
		}
	}
	wraps := false
	for _, arg := range c.arguments {
		if !c.usePath(arg) && !c.useHost(arg) {
			wraps = c.useCode(arg) || wraps
		}
	}
	if !c.named {
		for _, host := range c.reaches {
			addHost(c.command(), strings.Replace(host, "unknown", UnknownHost, 1))
		}
	}
	if c.kind > KindRead {
		for _, name := range c.writes {
			c.access(OpWrite, c.dir, value{text: name})
		}
	}
	switch {
	case c.prints == printsFound:
		c.out = c.findFiles(argv[1:])
	case c.interprets != "" && c.interprets != "none" && !c.coded:
		c.out = c.runScript(value{text: "-"}, c.operands)
	case !wraps:
		c.out = c.output(argv[1:])
	}
}

// access records a use of name, and returns its path.
func (c *call) access(op Op, dir, name value) value {
	a := c.a
	if name.text == "" || name.text == "-" || op == OpRead && (len(name.text) > maxPath || strings.Contains(name.text, "\n")) {
		return unknown
	}
	if name.is(markUnset) && !a.inherited && (op == OpDelete || op == OpMode) && strings.Trim(name.text, Unknown+"/*") == "" {
		// "$UNSET"/* is /*.
		if name.text = strings.ReplaceAll(name.text, Unknown, ""); name.text == "" {
			name.text = Unknown
		}
	}
	at := a.resolveLinks(a.absolute(dir, name), op != OpDelete || strings.HasSuffix(name.text, "/"))
	if op != OpRead {
		c.kind = max(c.kind, KindEdit)
		if strings.Contains(at.text, "/.git/") && op != OpDelete {
			c.kind = KindRun // git runs what is written there
		}
	}
	command := c.command()
	command.Accesses = append(command.Accesses, Access{Path: at.text, Op: op, Glob: at.is(markGlob), Recursive: c.recursive})
	return at
}

func (c *call) read(dir, name value) {
	if name.text == "-" {
		c.input = append(c.input, c.a.stdin)
	} else if at := c.access(OpRead, dir, name); c.a.listening || len(c.a.files) > 0 {
		c.input = append(c.input, c.a.content(at))
	}
}

// base returns the folder that arg is relative to. Options are read before a program changes folder.
func (c *call) base(arg argument) value {
	if arg.operand {
		return c.dir
	}
	return c.a.dir()
}

// usePath follows an argument that is data or names a file, and reports whether arg is one.
func (c *call) usePath(arg argument) bool {
	dir := c.base(arg)
	switch arg.role {
	case roleText, roleAttached, rolePair, roleDir, rolePlaceholder, roleLink:
	case roleArchive: // read by a call that lists or unpacks it, else written
		if c.kind == KindRead || len(c.writes) > 0 {
			c.read(dir, arg.value)
		} else {
			c.access(OpWrite, dir, arg.value)
		}
	case roleSocket: // as socat writes them: TCP:host:port,options
		kind, address, _ := strings.Cut(strings.ToUpper(arg.text), ":")
		if arg.opaque() || !strings.Contains(kind, "LISTEN") && slices.ContainsFunc([]string{"TCP", "UDP", "SSL", "SOCKS", "PROXY"},
			func(protocol string) bool { return strings.Contains(kind, protocol) }) {
			addHost(c.command(), HostOf(cmp.Or(address, Unknown)))
		}
	case roleRead:
		c.read(dir, arg.value)
	case roleWrite:
		at := c.access(OpWrite, dir, arg.value)
		if c.prints == printsInput {
			c.a.track(at.text, file{content: c.a.stdin})
		}
	case roleDelete:
		c.access(OpDelete, dir, arg.value)
	case roleMode:
		c.access(OpMode, dir, arg.value)
	case roleMove:
		c.access(OpRead, dir, arg.value)
		c.access(OpDelete, dir, arg.value)
	case roleDestination:
		c.copyTo(dir, arg.value)
	case roleUpload: // @file, name=@file or name=<file
		if at := strings.IndexAny(arg.text, "@<"); at == 0 || at > 0 && !strings.ContainsAny(arg.text[:at-1], "={ ") {
			name, _, _ := strings.Cut(arg.text[at+1:], ";")
			c.read(dir, arg.with(name))
		}
	case roleSetting: // name=value, where name= is listed as an option
		if name, text, ok := strings.Cut(arg.text, "="); ok {
			if o, ok := c.find(name + "="); ok && o.role != roleSetting {
				c.usePath(argument{o.role, arg.with(text), true})
			}
		} else if arg.opaque() {
			c.kind = max(c.kind, KindEdit)
		}
	default:
		return false
	}
	return true
}

// copyTo records a write, and that the call's sources can now be found there or inside it.
func (c *call) copyTo(dir, destination value) {
	a := c.a
	to := c.access(OpWrite, dir, destination)
	for _, source := range c.arguments {
		if source.role != roleRead && source.role != roleMove && source.role != roleLink {
			continue
		}
		from := a.resolve(dir, source.value)
		f := file{content: a.files[from.text].content, origin: from.text, link: source.role == roleLink}
		if f.link && !strings.HasPrefix(source.text, "/") || !from.known() {
			continue
		}
		a.track(path.Join(to.text, path.Base(from.text)), f)
		if !strings.HasSuffix(destination.text, "/") && path.Base(destination.text) != "." && to.text != Temp && to.text != Home && to.text != Workspace {
			a.track(to.text, f)
		}
	}
}

// useHost follows an argument that may name a host, and reports whether arg is one.
func (c *call) useHost(arg argument) bool {
	scheme, rest, isURL := cutScheme(arg.text)
	reach := func() { addHost(c.command(), HostOf(arg.text)) }
	switch arg.role {
	case roleHost, roleURL, rolePackage, roleRepository, roleRemoteRead, roleRemoteWrite, roleRemoteDelete:
	default:
		return false
	}
	switch {
	case isURL && strings.EqualFold(scheme, "file"):
		c.named = c.named || arg.role != rolePackage
		c.read(c.dir, arg.with(strings.TrimPrefix(rest, "localhost")))
	case arg.role == rolePackage:
		if isURL {
			reach()
		}
	case arg.role == roleURL && !isURL:
	case arg.role == roleHost || isRemote(arg.text):
		c.named = true
		reach()
	case arg.role == roleRepository:
		c.named = strings.HasPrefix(arg.text, ".") || strings.HasPrefix(arg.text, "/")
	case arg.role == roleRemoteRead:
		c.named = c.named || !arg.opaque()
		c.read(c.dir, arg.value)
	case arg.role == roleRemoteWrite:
		c.access(OpWrite, c.dir, arg.value)
	default:
		c.access(OpDelete, c.dir, arg.value)
	}
	return true
}

// useCode follows an argument that is run, and reports whether that gave the call its output.
func (c *call) useCode(arg argument) bool {
	a := c.a
	switch arg.role {
	case roleAssign: // followed with the command that it is for
		return false
	case roleCode:
		c.coded = true
		a.foreignCode(arg.value)
		return false
	case roleSed:
		c.sed(arg.value)
		return false
	case roleAwk:
		c.awk(arg.value)
		return false
	case roleGitSetting:
		c.gitSetting(arg)
		return false
	case roleCommand:
		c.out = c.inChild(func() value { return a.run(c.withRest(arg.value)) })
	case roleEachInput:
		c.out = c.inChild(func() value { return c.eachInput(c.withRest(arg.value)) })
	case roleShell:
		if arg.operand {
			c.out = c.inChild(func() value { return a.childShell(c.rest, func() value { return a.code(arg.value) }) })
		} else {
			c.out = a.childShell(nil, func() value { return a.code(arg.value) })
		}
	case roleShellWords:
		text := a.join(c.withRest(arg.value), " ")
		c.out = c.inChild(func() value { return a.childShell(nil, func() value { return a.code(text) }) })
	case roleEval:
		text := a.join(c.withRest(arg.value), " ")
		if c.out = a.code(text); !text.known() && !text.opaque() {
			a.flag(TagUnknownCode)
		}
	case roleSource:
		if len(c.rest) > 0 {
			a.set(namePositional, positional(c.rest))
		}
		c.out = a.script(c.access(OpRead, c.dir, arg.value), true)
	case roleScript:
		c.out = c.runScript(arg.value, c.rest)
	}
	c.coded = true
	return true
}

func (c *call) withRest(first value) []value {
	c.a.spend(16 * len(c.rest))
	return append([]value{first}, c.rest...)
}

// inChild runs body in the folder and environment that the call gives to what it wraps.
func (c *call) inChild(body func() value) value {
	a := c.a
	if name := c.command().Program; name == "command" || name == "builtin" {
		return body()
	}
	return a.subshell(func() value {
		a.changeDir(c.dir)
		for _, arg := range c.arguments {
			if arg.role == roleAssign {
				a.assignWord(arg.value)
			}
		}
		return body()
	})
}

// runScript follows an interpreter that is given a file, or "-" for its input.
func (c *call) runScript(name value, args []value) value {
	a := c.a
	at := value{text: "/dev/stdin"}
	if scheme, _, ok := cutScheme(name.text); ok && strings.HasPrefix(scheme, "http") && !isLoopback(HostOf(name.text)) {
		a.flag(TagRunsDownload)
	}
	if name.text != "-" {
		at = c.access(OpRead, c.dir, name)
	}
	if c.interprets == "shell" {
		return a.childShell(append([]value{name}, args...), func() value { return a.script(at, true) })
	}
	text := a.content(at)
	a.foreignCode(text)
	for _, arg := range args {
		if !isOption(arg) {
			c.access(OpRead, c.dir, arg)
		}
	}
	return value{Unknown, (text.marks | a.stdin.marks) & markDownloaded}
}

// eachInput follows xargs and parallel, which add their input to a command's arguments.
func (c *call) eachInput(argv []value) value {
	a := c.a
	input, marker := a.stdin, ""
	if len(c.input) > 0 || slices.ContainsFunc(c.command().Accesses, func(x Access) bool { return x.Op == OpRead }) {
		input = a.join(append(c.input, input.derived()), "\n")
	}
	if at := slices.IndexFunc(argv, func(v value) bool { return v.text == ":::" }); at >= 0 {
		input, argv = a.join(argv[at+1:], "\n"), argv[:at]
	}
	if slices.ContainsFunc(argv, func(v value) bool { return strings.Contains(v.text, "{}") }) {
		marker = "{}"
	}
	for _, arg := range c.arguments {
		if arg.role == rolePlaceholder {
			marker = arg.text
		}
	}
	input.marks &^= markFile | markInexact
	stdin := a.stdin
	a.stdin = value{}
	defer func() { a.stdin = stdin }()
	run := func(argv []value) value {
		if len(argv) > 0 && strings.Contains(argv[0].text, " ") { // parallel hands it to a shell
			return a.code(a.join(argv, " "))
		}
		return a.run(argv)
	}
	if marker == "" {
		items := a.split(input, " \t\n")
		for i, item := range items {
			items[i].text = strings.Trim(item.text, `'"`)
		}
		return run(slices.Concat(argv, items))
	}
	var outputs []value
	for _, line := range append(a.split(input, "\n"), value{}) {
		if line.text != "" || len(outputs) == 0 {
			outputs = append(outputs, run(a.fill(argv, marker, line)))
		}
	}
	return a.join(outputs, "")
}

// fill returns argv with item in place of each marker.
func (a *analyzer) fill(argv []value, marker string, item value) []value {
	filled := make([]value, len(argv))
	for i, arg := range argv {
		n := strings.Count(arg.text, marker)
		a.spend(wordCost + len(arg.text) + n*len(item.text))
		if filled[i] = arg; n > 0 {
			filled[i] = value{strings.ReplaceAll(arg.text, marker, item.text), arg.marks | item.marks}
		}
	}
	return filled
}
