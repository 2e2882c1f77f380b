// Package shell works out what a bash command would do, without running it or touching a file.
//
// It follows the syntax tree as bash would, with values that may be partly unknown, and takes
// what it knows of programs from a [Catalog]. The result advises; only a sandbox enforces.
package shell

import (
	"slices"
	"strings"
)

// Places inside a sandbox.
const (
	Workspace = "/workspace"
	Home      = "/home/agent"
	Temp      = "/tmp"
)

// Unknown stands, inside an argument or path, for text that is only known at run time.
// No real argument can hold it.
const Unknown = "\x00"

// UnknownHost stands for a host that the command does not name.
const UnknownHost = "?"

// Tags that the analysis itself gives. All others come from the [Catalog].
const (
	TagUnknownCode  = "unknown-code"
	TagRunsDownload = "runs-download"
	TagForkBomb     = "fork-bomb"
)

// The catalog's tags that have a meaning beyond the rules that match them.
const (
	TagHost       = "host"        // is of use only on the real machine
	TagMachine    = "machine"     // tells of the machine, or in a sandbox of that
	TagGitCleanup = "git-cleanup" // removes only objects that are packed or unreachable
)

// The catalog's tags that the analysis looks at.
const (
	tagPrivilege   = "privilege"
	tagHalt        = "halt"
	tagOtherSystem = "other-system"
)

// Kind is the most that a command may do to the workspace. Redirections are not part of it.
type Kind uint8

// The kinds, in rising order.
const (
	KindRead Kind = iota + 1 // only reads
	KindEdit                 // changes files, and runs no code of the project's
	KindTest                 // runs tests or checks
	KindRun                  // anything
)

// KindNames lists the kinds' names in rising order.
func KindNames() []string { return []string{"read", "edit", "test", "run"} }

// ParseKind returns the kind with this name, or 0.
func ParseKind(name string) Kind { return Kind(slices.Index(KindNames(), name) + 1) }

func (k Kind) String() string { return KindNames()[k-1] }

// Op is what a command does to a path.
type Op uint8

// The operations.
const (
	OpRead Op = iota
	OpWrite
	OpDelete // also the source of a move
	OpMode   // changes owner, mode or attributes
)

// Access is one use of a path.
type Access struct {
	// Path is absolute and clean, or is just [Unknown]. It may hold Unknown further on.
	Path string
	Op   Op
	// Glob says that the wildcards in Path are live.
	Glob bool
	// Recursive says that everything under Path is affected too.
	Recursive bool
}

func (a Access) changes() bool { return a.Op != OpRead }

// Command is one program that may run. A wrapper and what it wraps are two commands.
type Command struct {
	// Program is a base name. It is empty where no program is involved, as in a lone redirection.
	Program string
	// Local says that the program is a file of the project's, whatever its name suggests.
	Local bool
	Args  []string
	// Operands is Args without the options, wherever those stand.
	Operands []string
	Kind     Kind
	Tags     []string
	Accesses []Access
	// Hosts leaves out the sandbox's own loopback. It may hold presets and [UnknownHost].
	Hosts []string
	// Start and End are byte offsets into the analysed text.
	Start, End int
}

// Refusal says why a text cannot be analysed.
type Refusal struct {
	Cause  string
	Offset int
}

func (r *Refusal) Error() string { return r.Cause }

// Within reports whether path is dir or lies under it.
func Within(path, dir string) bool {
	return strings.HasPrefix(path, dir) && (len(path) == len(dir) || path[len(dir)] == '/')
}
