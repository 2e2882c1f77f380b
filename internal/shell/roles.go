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
		if op != OpDelete && steersGit(at.text) {
			c.kind = KindRun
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
		} else if arg.text == "-" && c.kind == KindEdit && !c.uncertain && !slices.ContainsFunc(c.command().Accesses, Access.changes) {
			c.kind = KindRead // packing to stdout; a later argument that writes raises it again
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
		if at := c.access(OpDelete, dir, arg.value); c.a.files[at.text].link {
			delete(c.a.files, at.text)
		}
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
	a.spend(len(c.arguments))
	if slices.Contains(c.traits.operands, roleLink) { // it replaces a link rather than write through it
		delete(a.files, a.resolveLinks(a.absolute(dir, destination), false).text)
	}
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
		for setting := range strings.FieldsSeq(arg.text) { // a database's "host=db user=app"
			if host, ok := strings.CutPrefix(setting, "host="); ok {
				addHost(c.command(), HostOf(host))
			}
		}
	case arg.role == roleHost || IsRemote(arg.text):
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
