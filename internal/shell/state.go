package shell

import "slices"

// Beyond these, possibilities are merged into "unknown" or no longer tried in every combination.
const (
	maxPossibilities = 16
	maxCombinations  = 64
)

// Names under which the state keeps what is not a variable.
const (
	nameDir        = "."
	nameDirStack   = ".stack"
	namePositional = "@"
	functionSuffix = "()"
)

// binding is one thing that a name may stand for.
type binding struct {
	values []value
	// unordered says that any index may give any of the values.
	unordered bool
	unset     bool
	function  *function
}

func scalar(v value) binding { return binding{values: []value{v}} }

func (b binding) first() value {
	if len(b.values) == 0 {
		return value{}
	}
	return b.values[0]
}

func (b binding) equal(other binding) bool {
	return b.unset == other.unset && b.unordered == other.unordered && b.function == other.function &&
		slices.Equal(b.values, other.values)
}

// state maps each name to all that it may stand for, with a trail by which to undo changes.
type state struct {
	names   map[string][]binding
	trail   []change
	choices choices
}

type change struct {
	name  string
	prior []binding
}

// choices enumerates the readings of one statement whose names have several possibilities.
type choices struct {
	reading, readings int
	points            []choicePoint
}

type choicePoint struct {
	key    any
	stride int
}

// pick returns which of n possibilities the current reading takes for key.
func (a *analyzer) pick(key any, n int) int {
	if n == 1 {
		return 0
	}
	c := &a.choices
	a.spend(len(c.points))
	for _, point := range c.points {
		if point.key == key {
			return c.reading / point.stride % n
		}
	}
	stride := max(c.readings, 1)
	if stride*n > maxCombinations {
		stride = 1
	}
	c.readings = max(c.readings, stride*n)
	c.points = append(c.points, choicePoint{key, stride})
	return c.reading / stride % n
}

func (a *analyzer) get(name string) binding {
	switch possible := a.names[name]; len(possible) {
	case 0:
		return initial(name)
	case 1:
		return possible[0]
	default:
		return possible[a.pick(name, len(possible))]
	}
}

func (a *analyzer) dir() value {
	if a.names[nameDir] == nil {
		return value{text: Workspace}
	}
	return a.get(nameDir).first()
}

// initial is what a name stands for in a new sandbox.
func initial(name string) binding {
	text := Unknown
	switch name {
	case nameDir, "PWD":
		text = Workspace
	case "HOME":
		text = Home
	case "USER", "LOGNAME":
		text = "agent"
	case "TMPDIR":
		text = Temp
	case "PATH":
		text = "/usr/local/bin:/usr/bin:/bin"
	case "IFS":
		text = " \t\n"
	case "0", "SHELL", "BASH":
		text = "/bin/bash"
	case namePositional, nameDirStack:
		return binding{}
	case "?", "$", "!", "#", "-", "_", "RANDOM", "SRANDOM", "BASHPID", "PPID", "UID", "EUID", "SECONDS", "LINENO",
		"HOSTNAME", "EPOCHSECONDS", "PIPESTATUS", "BASH_REMATCH", "OSTYPE", "OPTARG":
	default:
		return binding{unset: true}
	}
	return scalar(value{text: text})
}

func (a *analyzer) set(name string, possible ...binding) {
	if a.names == nil {
		a.names = map[string][]binding{}
	}
	a.spend(wordCost)
	a.trail = append(a.trail, change{name, a.names[name]})
	a.names[name] = possible
}

func (a *analyzer) undo(mark int) {
	for _, c := range slices.Backward(a.trail[mark:]) {
		a.names[c.name] = c.prior
	}
	a.trail = a.trail[:mark]
}

// subshell runs body and forgets what it changed.
func (a *analyzer) subshell(body func() value) value {
	mark, exited := len(a.trail), a.exited
	out := body()
	a.undo(mark)
	a.exited = exited
	return out
}

// fork collects the ways in which a piece of code may end.
type fork struct {
	mark    int
	exited  bool
	ways    int
	ends    map[string]*ending
	outputs []value
}

// ending is what a name may stand for after the ways that changed it.
type ending struct {
	possible      []binding
	ways, lastWay int
}

func (a *analyzer) newFork() fork { return fork{mark: len(a.trail), exited: a.exited} }

// way closes one way through f, which printed out, and goes back to where f began.
func (a *analyzer) way(f *fork, out value) {
	if out.text != "" && len(f.outputs) < maxPossibilities && !slices.Contains(f.outputs, out) {
		f.outputs = append(f.outputs, out)
	}
	if !a.exited || f.exited {
		f.ways++
		for _, c := range a.trail[f.mark:] {
			if f.ends == nil {
				f.ends = map[string]*ending{}
			}
			end := f.ends[c.name]
			if end == nil {
				end = &ending{}
				f.ends[c.name] = end
			}
			if end.lastWay != f.ways {
				end.ways, end.lastWay = end.ways+1, f.ways
				end.possible = a.union(end.possible, c.name)
			}
		}
	}
	a.undo(f.mark)
	a.exited = f.exited
}

// merge continues after f with everything that its ways made possible, and returns their output.
func (a *analyzer) merge(f *fork, key any) value {
	for name, end := range f.ends {
		if end.ways < f.ways {
			end.possible = a.union(end.possible, name)
		}
		a.set(name, end.possible...)
	}
	a.exited = f.exited || f.ways == 0
	if a.capturing && len(f.outputs) > 1 {
		return f.outputs[a.pick(key, len(f.outputs))]
	}
	return a.join(f.outputs, "")
}

// union adds what name may now stand for.
func (a *analyzer) union(possible []binding, name string) []binding {
	now := a.names[name]
	if now == nil {
		now = []binding{initial(name)}
	}
	for _, b := range now {
		a.spend(wordCost * len(b.values))
		switch {
		case slices.ContainsFunc(possible, b.equal):
		case len(possible) < maxPossibilities:
			possible = append(possible, b)
		default:
			possible[len(possible)-1] = binding{values: []value{unknown}, unordered: true}
		}
	}
	return possible
}
