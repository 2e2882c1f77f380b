package warm

import (
	"bytes"
	"fmt"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/sluice/sluice/internal/sandbox/fdio"
)

// AwaitReady takes the rename listener, if one comes, and then the shell's word that it is ready.
// The listener is -1 if none came. An event on cancel, unless that is -1, ends the wait.
func AwaitReady(report, stderr, cancel int) (listener int, err error) {
	for listener = -1; ; {
		var fds []int
		events := []unix.PollFd{{Fd: int32(report), Events: unix.POLLIN}, {Fd: int32(cancel), Events: unix.POLLIN}}
		if err = fdio.Poll(events, -1); err == nil {
			_, fds, err = fdio.Receive(report, make([]byte, 1))
		}
		if err != nil {
			return listener, fmt.Errorf("bash did not start: %w%s", err, complaint(stderr))
		} else if len(fds) == 0 {
			return listener, nil
		}
		listener = fds[0]
	}
}

// complaint returns what a shell that failed has written to its standard error.
func complaint(stderr int) string {
	if fdio.Pending(stderr)&unix.POLLIN == 0 {
		return ""
	}
	buf := make([]byte, 1024)
	n, _ := unix.Read(stderr, buf)
	return ": " + string(bytes.TrimSpace(buf[:max(n, 0)]))
}

// OpenPlaceholder opens a shell's memory and finds its third argument. If the address is 0, that
// cannot be overwritten, and nothing is open.
func OpenPlaceholder(proc, pid int) (memory int, address int64) {
	// arg_start is field 48 of stat; the name, which ends in a bracket, is field 2.
	const argStart = 48 - 3
	_, rest, _ := bytes.CutLast(fdio.ReadSmall(proc, strconv.Itoa(pid)+"/stat"), []byte(")"))
	if fields := bytes.Fields(rest); len(fields) > argStart {
		address, _ = strconv.ParseInt(string(fields[argStart]), 10, 64)
	}
	if address == 0 {
		return -1, 0
	}
	memory, err := fdio.Open(proc, strconv.Itoa(pid)+"/mem", unix.O_WRONLY)
	if err != nil {
		return -1, 0
	}
	return memory, address + int64(len("bash\x00-c\x00"))
}
