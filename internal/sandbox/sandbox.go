// Package sandbox is the contract between the worker and the backends that isolate commands.
package sandbox

import (
	"context"
	"errors"
	"io"
	"net"
	"net/netip"
	"syscall"
	"time"
)

// Paths that are the same inside every sandbox.
const (
	WorkspaceDir = "/workspace"
	HomeDir      = "/home/agent"
	TmpDir       = "/tmp"
	// PrivateDir is never shared with another sandbox, as the two above are with a [Spec.Home].
	PrivateDir = "/dev/shm"
)

// Errors of [Sandbox.Run] that blame the command and not the sandbox. Nothing has run.
var (
	// ErrWorkingDir means that Command.Dir is missing, or is outside the workspace and /tmp
	// once symlinks are resolved.
	ErrWorkingDir = errors.New("bad working directory")
	// ErrBadCommand means that no process could be given this script or environment.
	ErrBadCommand = errors.New("bad command")
)

// Errors of a sandbox or backend that is used out of turn.
var (
	ErrUsed   = errors.New("the sandbox was already used or closed")
	ErrClosed = errors.New("the sandbox backend is closed")
)

// Limit names one resource bound, as a config file spells it.
type Limit string

// The limits.
const (
	LimitMemory Limit = "memory"
	LimitCPU    Limit = "cpu"
	LimitTasks  Limit = "tasks"
	LimitTmp    Limit = "tmp"
	LimitWrites Limit = "writes"
)

// Profile sets what a sandbox sees and how much it may use. A zero limit is no limit.
type Profile struct {
	Name   string
	Memory int64   // bytes
	CPU    float64 // cores
	Tasks  int
	// Tmp bounds /tmp, /dev/shm and the home folder together, in bytes.
	Tmp int64
	// Writes bounds what a job adds to the disk, in bytes. The worker polls the total; a
	// backend bounds single files.
	Writes int64
	// ReadOnly lists host paths to show beside the system folders and toolchains.
	ReadOnly []string
	// Image, if set, takes the place of the system folders and toolchains.
	Image *Image
}

// Image is an OCI image that has been unpacked.
type Image struct {
	// Dir is the host folder with its files, with symlinks resolved.
	Dir string
	// Bash is where bash is, inside it.
	Bash string
	Env  map[string]string
}

// Spec describes a sandbox that can be built before its command is known.
type Spec struct {
	Profile Profile
	// Workspace is the host folder to show at [WorkspaceDir], with symlinks resolved. Its
	// owner decides who the command runs as.
	Workspace string
	// AtOwnPath also shows the workspace at its host path.
	AtOwnPath bool
	// Upper and Work are empty sibling folders for an overlay, whose upper layer becomes the
	// change set. Without them the workspace is read-only.
	Upper, Work string
	// Cache, if set, is a host folder that persists as ~/.cache.
	Cache string
	// Home, if set, is a host folder that persists. Its folders [HomeFolder] and [TmpFolder], which
	// the caller makes, are shown as the home folder and /tmp. Several sandboxes may use one at once.
	// The caller polls its size.
	Home string
	// Live is for a read-only workspace, and a command that runs long: what changes on the host shows
	// at once, with file-change events. It needs Work, as an empty folder of its own, and no Upper.
	Live bool
	// Scratch lists folders of a Live workspace, relative to it, that start empty and can be written.
	// They need not exist. Nobody else sees their content, which counts as /tmp does without a Home.
	Scratch []string
	// Terminal makes the command's three streams one terminal, whose output goes to Stdout.
	Terminal bool
	// Loopback, if set, lets the backend give sandboxes with the same value one loopback. They can
	// have no TCP portals. Package loopback joins the sandboxes that it does not.
	Loopback string
}

// The folders of a [Spec.Home].
const (
	HomeFolder = "home"
	TmpFolder  = "tmp"
)

// Command is what runs in a sandbox.
type Command struct {
	// Script runs as `bash -c` would run it.
	Script string
	// Dir is an absolute path inside the sandbox.
	Dir string
	// Env adds to the backend's own small environment.
	Env map[string]string
	// Stdin is nil for /dev/null. Run does not wait for it to be read, and fails if reading it does.
	Stdin io.Reader
	// Stdout and Stderr may be written at the same time, and never after Run returns.
	Stdout, Stderr io.Writer
	Timeout        time.Duration
	// Portals listen before the script starts.
	Portals []Portal
	// Attach, if set, is called before the script starts. The Process works until Run returns.
	Attach func(Process)
}

// Process reaches into a sandbox while its command runs. It is safe for concurrent use.
type Process interface {
	// Signal signals the command's processes, as a terminal does its foreground group.
	Signal(syscall.Signal) error
	// Ports lists the TCP ports that the command listens on, without those of portals.
	Ports() ([]int, error)
	// Dial connects to one of them, on whichever loopback address it has. The connection has CloseWrite.
	Dial(ctx context.Context, port int) (net.Conn, error)
	// Loopback is [Spec.Loopback], or empty if the sandbox has a loopback of its own.
	Loopback() string
	// Listen opens a loopback address. The listener lasts as long as that loopback is in use.
	Listen(netip.AddrPort) (net.Listener, error)
}

// Portal is a listening socket inside a sandbox whose connections the worker serves. Before Run
// returns it closes the socket and every connection, but it does not wait for Serve.
type Portal struct {
	// Network is "tcp", with a loopback Address, or "unix", with a path under [PrivateDir].
	// Without a Home, /tmp will do too.
	Network, Address string
	// Serve gets a goroutine for each connection, and closes it. The connection has CloseWrite.
	Serve func(net.Conn)
}

// Exit is how a command ended.
type Exit struct {
	// Code is the shell's exit code, or 128+n after signal n.
	Code     int
	TimedOut bool
	// Exceeded names the limit that the command ran into, if any.
	Exceeded Limit
	// LeftBehind reports that processes outlived the shell, and were killed.
	LeftBehind bool
	Usage      Usage
}

// Usage is what the shell used, with the processes that it waited for.
type Usage struct {
	// CPU is user and system time, with the millisecond or so that bash takes to start.
	CPU time.Duration
	// PeakMemory is the largest resident size of one process, in bytes. It is 0 if that was too
	// small to tell from the process that started the shell, which has a few tens of MiB.
	PeakMemory int64
}

// Sandbox serves one command.
type Sandbox interface {
	// Run returns once no process of the command can write any more. When ctx ends it kills
	// them all and returns their Exit. An error means that the sandbox itself failed.
	Run(ctx context.Context, cmd Command) (Exit, error)
	// Usable reports whether an unused sandbox is alive and still shows the right folder.
	Usable() bool
	// Close destroys the sandbox, used or not. It can be slow: report the result first.
	Close() error
}

// Enforcement says how one limit is held on this host.
type Enforcement struct {
	Limit Limit
	// By names the means, such as "cgroup v2". It is empty if nothing holds the limit.
	By string
	// Fix is set unless the limit is fully enforced, and says how to get there.
	Fix string
}

// Backend builds sandboxes. It is safe for concurrent use.
type Backend interface {
	Name() string
	// Enforcement reports on every limit but [LimitWrites].
	Enforcement() []Enforcement
	Prepare(ctx context.Context, spec Spec) (Sandbox, error)
	// Close ends every sandbox and leaves no process, mount or cgroup.
	Close() error
}

// Dependent is a [Backend] that needs a service, which can go away and come back.
type Dependent interface {
	// Down says why no sandbox can be built now, or is nil.
	Down() error
	// Changed gets a value after Down has changed. It has one reader.
	Changed() <-chan struct{}
}

// Check is one finding about the host.
type Check struct {
	Name string
	OK   bool
	// Required is set if jobs cannot run without it.
	Required    bool
	Detail, Fix string
}
