package shell

import (
	"path"
	"slices"
	"strings"
)

// argument is an option's value or an operand, with the part that it plays.
type argument struct {
	role role
	value
	operand bool
}

// call is one program's arguments, sorted by what the catalog says of it.
type call struct {
	a *analyzer
	traits
	// scope is the program and the subcommands named so far.
	scope []*program
	// changes holds what options change, which outranks what a later subcommand says.
	changes   []*traits
	arguments []argument
	operands  []value
	// subcommands holds the operands that named one.
	subcommands []string
	// rest is what follows the operand or option that starts a wrapped command or script.
	rest    []value
	options int
	// uncertain says that an unknown argument could be an option.
	uncertain bool

	index int // of the call's Command
	dir   value
	named bool // the arguments name a host, so the default does not apply
	coded bool // the arguments hold or name the code to interpret
	input []value
	out   value
}

func (c *call) current() *program { return c.scope[len(c.scope)-1] }

func (c *call) descend(p *program) {
	c.scope = append(c.scope, p)
	c.overlay(&p.traits)
	c.reapply()
}

func (c *call) reapply() {
	for _, change := range c.changes {
		c.overlay(change)
	}
}

func (c *call) change(with *traits) {
	if with != nil && !slices.Contains(c.changes, with) {
		c.changes = append(c.changes, with)
		c.overlay(with)
	}
}

func (c *call) parse(args []value) {
	if c.current().is(styleBundled) && len(args) > 0 && !strings.HasPrefix(args[0].text, "-") {
		args = c.bundle(args[0].text, args[1:])
	}
	optionsEnded, afterUnknownOption, undecided := false, false, true
	for len(args) > 0 && c.rest == nil {
		arg := args[0]
		args = args[1:]
		if !optionsEnded {
			if arg.text == "--" {
				optionsEnded = true
				continue
			}
			if isOption(arg) || strings.HasPrefix(arg.text, "+") && c.knows(arg.text) {
				c.options++
				args, afterUnknownOption = c.option(arg, args)
				continue
			}
			c.uncertain = c.uncertain || arg.opaque()
		}
		if sub := c.current().commands[arg.text]; sub != nil && undecided {
			c.subcommands, c.operands = append(c.subcommands, arg.text), c.operands[:0]
			if !sub.is(styleTransparent) {
				c.descend(sub)
			} else if sub.is(styleNamed) && len(args) > 0 {
				args = args[1:]
			}
			afterUnknownOption = false
			continue
		}
		// After an option that the catalog lacks, this may be its value and not the subcommand.
		undecided = undecided && afterUnknownOption && c.current().commands != nil
		afterUnknownOption = false
		if c.operand(arg) {
			c.rest = append([]value{}, args...)
		}
		optionsEnded = optionsEnded || c.current().is(styleOrdered) && !undecided
	}
	// No later option takes back one that runs code.
	if slices.ContainsFunc(c.changes, func(with *traits) bool { return with.kind == KindRun }) {
		c.kind = KindRun
	}
	if bare := c.current().bare; bare != nil && len(c.operands) == 0 && c.rest == nil {
		c.overlay(bare)
		c.reapply()
	}
	for i, operand := range c.operands {
		r := c.roleOf(i, len(c.operands))
		if r == roleRead && c.edits {
			r = roleWrite
		}
		c.arguments = append(c.arguments, argument{r, operand, true})
	}
}

// operand records one, and reports whether the remaining arguments belong to it.
func (c *call) operand(arg value) bool {
	if len(c.operands) == 0 {
		for _, p := range c.scope {
			for _, pattern := range p.patterns {
				if ok, _ := path.Match(pattern.glob, strings.ReplaceAll(arg.text, "/", "_")); ok {
					c.change(pattern.with)
				}
			}
		}
	}
	r := c.roleOf(len(c.operands), len(c.operands)+len(c.traits.operands))
	if r == roleSed && arg.text == "" { // as in the BSD spelling `sed -i ''`
		return false
	}
	if r == roleAssign && !strings.Contains(arg.text, "=") { // env's assignments end at its command
		c.arguments = append(c.arguments, argument{roleCommand, arg, true})
		return true
	}
	c.operands = append(c.operands, arg)
	return r.takesRest()
}

// roleOf returns the role of operand i of n.
func (c *call) roleOf(i, n int) role {
	roles := c.traits.operands
	switch fromEnd := len(roles) - (n - i); {
	case len(roles) == 0:
		return roleRead
	case c.repeated < 0 && i >= len(roles):
		return roleText
	case c.repeated < 0 || i < c.repeated:
		return roles[i]
	case fromEnd > c.repeated && i > 0:
		return roles[fromEnd]
	}
	return roles[c.repeated]
}

func (c *call) knows(flag string) bool {
	_, ok := c.find(flag)
	return ok
}

func (c *call) find(flag string) (option, bool) {
	for i, p := range slices.Backward(c.scope) {
		if p.is(styleOrdered) && i < len(c.scope)-1 {
			continue
		}
		if o, ok := p.options[flag]; ok {
			return o, true
		}
	}
	return option{}, false
}

// findAbbreviated finds the long option that flag is the start of, as getopt does.
func (c *call) findAbbreviated(flag string) (found option, ok bool) {
	if c.kind > KindEdit || len(c.scope) > 1 {
		return found, false
	}
	best := ""
	for name, o := range c.current().options {
		if strings.HasPrefix(name, flag) && (!ok || name < best) {
			found, best, ok = o, name, true
		}
	}
	return found, ok
}

// option reads one word of options. It returns the arguments left, and whether the word was an
// unknown option that might take the next one as its value.
func (c *call) option(arg value, args []value) ([]value, bool) {
	name, attached, hasValue := strings.Cut(arg.text, "=")
	long := strings.HasPrefix(name, "--")
	o, ok := c.find(name)
	if !ok && long && len(name) > 2 {
		o, ok = c.findAbbreviated(name)
	}
	switch {
	case ok:
		return c.take(o, arg.with(attached), hasValue, args), false
	case long || c.scope[0].is(styleLong) || c.current().is(styleLong):
		c.uncertain = c.uncertain || strings.Contains(name, Unknown)
		return args, !hasValue
	}
	for i := 1; i < len(arg.text); i++ {
		c.uncertain = c.uncertain || arg.text[i] == Unknown[0]
		if o, ok = c.find("-" + arg.text[i:i+1]); ok && o.role != "" {
			return c.take(o, arg.with(arg.text[i+1:]), i+1 < len(arg.text), args), false
		}
		c.change(o.with)
	}
	return args, !ok
}

func (c *call) take(o option, v value, hasValue bool, args []value) []value {
	c.change(o.with)
	if o.role == "" || o.role == roleAttached {
		return args
	}
	if !hasValue {
		if len(args) == 0 {
			return args
		}
		v, args = args[0], args[1:]
	}
	if o.role == rolePair {
		return args[min(1, len(args)):]
	}
	c.arguments = append(c.arguments, argument{role: o.role, value: v})
	if o.role == roleCommand || o.role == roleShellWords {
		c.rest = append([]value{}, args...)
	}
	return args
}

// bundle reads letters whose values follow in order, as in `tar czf out.tgz`.
func (c *call) bundle(letters string, args []value) []value {
	c.options++
	for i := range len(letters) {
		o, _ := c.find("-" + letters[i:i+1])
		args = c.take(o, value{}, false, args)
	}
	return args
}

// asksForHelp reports whether args do no more than ask for help or a version.
func (c *call) asksForHelp(args []value) bool {
	if len(args) == 0 || c.options != 1 || c.rest != nil {
		return false
	}
	switch args[len(args)-1].text {
	case "--version":
		return len(args) == 1
	case "--help":
		// A word that the catalog does not list as a subcommand may still be one.
		return len(args) == 1+len(c.subcommands) ||
			len(args) == 2 && slices.Contains(c.tags, tagOtherSystem) && args[0].known()
	}
	return false
}
