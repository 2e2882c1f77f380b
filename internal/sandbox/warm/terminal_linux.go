package warm

import (
	"fmt"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sluice/sluice/internal/sandbox/fdio"
)

const (
	terminalRows, terminalColumns = 40, 120
	// endOfInput is Ctrl-D.
	endOfInput = 4
)

// OpenTerminal makes a pseudo-terminal in the calling thread's /dev/pts.
func OpenTerminal() (master, slave int, err error) {
	if master, err = fdio.Open(unix.AT_FDCWD, "/dev/ptmx", unix.O_RDWR|unix.O_NOCTTY); err != nil {
		return 0, 0, err
	}
	number, err := unix.IoctlGetUint32(master, unix.TIOCGPTN)
	if err == nil {
		err = unix.IoctlSetPointerInt(master, unix.TIOCSPTLCK, 0)
	}
	if err == nil {
		err = unix.IoctlSetWinsize(master, unix.TIOCSWINSZ, &unix.Winsize{Row: terminalRows, Col: terminalColumns})
	}
	if err == nil {
		slave, err = fdio.Open(unix.AT_FDCWD, fmt.Sprint("/dev/pts/", number), unix.O_RDWR|unix.O_NOCTTY)
	}
	if err != nil {
		unix.Close(master)
		return 0, 0, fmt.Errorf("make a terminal: %w", err)
	}
	return master, slave, nil
}

// typeEnd ends a terminal's input. One Ctrl-D would not do: it may only finish a line, serves one
// reader, and is lost if a REPL changes the mode first. So it repeats ever more rarely, until over.
func typeEnd(master *os.File, over <-chan struct{}) {
	for pause := 10 * time.Millisecond; ; pause += pause / 2 {
		if _, err := master.Write([]byte{endOfInput}); err != nil {
			return
		}
		select {
		case <-over:
			return
		case <-time.After(pause):
		}
	}
}

// Signal signals the foreground group of a terminal's master or, if that is 0, the group of the
// shell, which must not have been reaped.
func Signal(shell, terminal int, signal unix.Signal) error {
	group := shell
	if terminal > 0 {
		// A terminal remembers a group that has ended, whose number can pass to another sandbox.
		if foreground, err := unix.IoctlGetUint32(terminal, unix.TIOCGPGRP); err == nil && foreground > 1 {
			if session, _ := unix.Getsid(int(foreground)); session == shell {
				group = int(foreground)
			}
		}
	}
	return os.NewSyscallError("kill", unix.Kill(-group, signal))
}
