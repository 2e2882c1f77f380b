// Package prelude lets bash start before its command is known, and still behave as `bash -c`.
//
// The shell starts as `bash -c Placeholder` with BASH_ENV naming a file that holds [Startup].
// It writes a line to [ReportFD] and waits for the end of [PreludeFD]. The backend then
// overwrites the placeholder in the shell's memory, if it can, and sends the text from [Build].
package prelude

import (
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/sluice/sluice/internal/sandbox"
)

// The descriptors that the shell starts with, beside the standard three.
const (
	PreludeFD = 3
	ReportFD  = 4
	StdinFD   = 5
)

// RefusedCode is the shell's exit code when nothing ran. It has then said why on [ReportFD].
const RefusedCode = 125

// Startup is the content of BASH_ENV. Its first line only pages in code that a prelude needs.
// A prelude that is cut short does not parse, and so leaves BASH_ENV set.
const Startup = `{ cd -P -- /tmp 2>&4 && [[ $PWD/ == '/'* ]]; unset OLDPWD; export PATH; SECONDS=0; exec 4>&4; }
echo >&4
. /dev/fd/3
${BASH_ENV+exit 125}
: bash
`

const (
	// PlaceholderSize is the room for a script and its closing NUL. Each page of it adds to
	// the cost of every start.
	PlaceholderSize = 4096
	// maxArgument is the kernel's bound on one argument, MAX_ARG_STRLEN.
	maxArgument = 128 << 10
)

// Placeholder returns the shell's argument. Left as it is, it runs the script through eval.
func Placeholder() string {
	const eval = `eval "$BASH_EXECUTION_STRING"`
	return eval + strings.Repeat(" ", PlaceholderSize-1-len(eval))
}

// Shell describes the waiting bash.
type Shell struct {
	// Path is where bash is.
	Path string
	// Roots are the folders under which a command may start.
	Roots []string
	// Overwrite replaces the placeholder, and reports whether it could.
	Overwrite func(argument []byte) bool
}

// Build returns the prelude that sets up cmd. A script that cannot take the placeholder's
// place costs a second start of bash; one too long for any argument runs through eval.
func (sh Shell) Build(cmd sandbox.Command) ([]byte, error) {
	if strings.ContainsRune(cmd.Script, 0) {
		return nil, fmt.Errorf("%w: the script holds a NUL byte", sandbox.ErrBadCommand)
	}
	if !path.IsAbs(cmd.Dir) || strings.ContainsRune(cmd.Dir, 0) {
		return nil, fmt.Errorf("%w: %q is not an absolute path", sandbox.ErrWorkingDir, cmd.Dir)
	}
	var exports, atStart []byte
	for _, name := range slices.Sorted(maps.Keys(cmd.Env)) {
		value := cmd.Env[name]
		switch {
		case name == "" || strings.ContainsAny(name, "=\x00") || strings.ContainsRune(value, 0):
			return nil, fmt.Errorf("%w: variable %q has an empty name, = in its name, or a NUL byte", sandbox.ErrBadCommand, name)
		case exportable(name):
			exports = appendWord(exports, name+"="+value)
		default:
			atStart = appendWord(atStart, name+"="+value)
		}
	}

	b := appendWord([]byte("{ cd -P --"), cmd.Dir)
	b = append(b, " 2>&4 || exit 125\ncase $PWD/ in"...)
	for _, root := range sh.Roots {
		b = append(appendWord(b, root+"/"), "*) ;;"...)
	}
	b = append(b, ` *) echo "$PWD is outside the workspace and /tmp" >&4; exit 125; esac`+"\nexec"...)
	if cmd.Stdin != nil {
		b = append(b, " <&5"...)
	}
	b = append(b, " 3<&- 4>&- 5<&-\nunset BASH_ENV OLDPWD\nexport OLDPWD"...)
	b = append(append(b, exports...), '\n')

	huge := len(cmd.Script) >= maxArgument
	switch {
	case huge && atStart != nil:
		return nil, fmt.Errorf("%w: a script of 128 KiB or more cannot have variables that bash reads only as it starts", sandbox.ErrBadCommand)
	case huge || atStart == nil && sh.overwrite(cmd.Script):
		b = appendQuoted(append(b, "SECONDS=0 BASH_EXECUTION_STRING="...), cmd.Script)
	default:
		b = append(append(b, "exec /usr/bin/env -- _=bash"...), atStart...)
		b = appendWord(append(appendWord(b, sh.Path), " -c --"...), cmd.Script)
		b = append(b, " bash"...)
	}
	return append(b, "\n}\n"...), nil
}

func (sh Shell) overwrite(script string) bool {
	if len(script) >= PlaceholderSize {
		return false
	}
	argument := make([]byte, PlaceholderSize)
	copy(argument, script)
	return sh.Overwrite(argument)
}

// exportable reports whether exporting name does the same as starting bash with it.
func exportable(name string) bool {
	switch name {
	case "_", "DIRSTACK", "EPOCHREALTIME", "EPOCHSECONDS", "EUID", "FUNCNAME", "GLOBIGNORE", "GROUPS", "HISTCMD",
		"IFS", "LINENO", "MAILCHECK", "OLDPWD", "OPTERR", "OPTIND", "PIPESTATUS", "POSIXLY_CORRECT", "POSIX_PEDANTIC",
		"PPID", "PS1", "PS2", "PS4", "PWD", "RANDOM", "SECONDS", "SHELLOPTS", "SHLVL", "SRANDOM", "UID":
		return false
	}
	const digits = "0123456789"
	return !strings.HasPrefix(name, "BASH") && !strings.ContainsAny(name[:1], digits) &&
		strings.Trim(name, "ABCDEFGHIJKLMNOPQRSTUVWXYZ_abcdefghijklmnopqrstuvwxyz"+digits) == ""
}

func appendWord(b []byte, text string) []byte {
	return appendQuoted(append(b, ' '), text)
}

func appendQuoted(b []byte, text string) []byte {
	b = append(b, '\'')
	b = append(b, strings.ReplaceAll(text, "'", `'\''`)...)
	return append(b, '\'')
}
