package stack

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sluice/sluice/internal/config"
)

const (
	// OnDemandFlag is the hidden flag of `sluice up` with which a command starts a stack.
	OnDemandFlag = "on-demand"
	retireWait   = 300 * time.Millisecond
	reachTimeout = 5 * time.Minute
)

// Reach returns the state folder's stack, starting one on demand if none is up. Such a stack
// stays for as long as this process lives.
func Reach(ctx context.Context, c *config.Config) (Info, error) {
	lock, err := openLock(c.State)
	if err != nil {
		return Info{}, err
	}
	ctx, cancel := context.WithTimeoutCause(ctx, reachTimeout, fmt.Errorf("the stack in %s is neither ready nor gone", c.State))
	defer cancel()
	if err := poll(ctx, func() bool { return lock.try(clientsByte, unix.F_RDLCK) }); err != nil {
		return Info{}, err
	}
	if lock.held(readyByte) {
		info, err := lock.info()
		if err != nil || !info.OnDemand {
			return info, err
		}
		reconfigured := c.Path != "" && c.Path != info.Config || c.Path == info.Config && settingsDigest(c) != info.Settings
		if !reconfigured && info.Surroundings == surroundingsDigest() {
			return info, nil
		}
		if !retire(ctx, lock) && reconfigured {
			return info, ErrOtherSettings
		}
	}
	starter := false
	defer lock.try(starterByte, unix.F_UNLCK)
	err = poll(ctx, func() bool {
		starter = starter || lock.try(starterByte, unix.F_WRLCK)
		return lock.held(readyByte) || starter && !lock.held(ownerByte)
	})
	if err == nil && !lock.held(readyByte) {
		err = launch(ctx, lock, c)
	}
	if err != nil {
		return Info{}, err
	}
	return lock.info()
}

// retire asks an on-demand stack that no other command is using to exit if it has no job.
func retire(ctx context.Context, lock lockFile) bool {
	if !lock.try(clientsByte, unix.F_WRLCK) {
		return false
	}
	defer lock.try(clientsByte, unix.F_RDLCK)
	lock.signalStack(unix.SIGUSR1)
	ctx, cancel := context.WithTimeout(ctx, retireWait)
	defer cancel()
	return poll(ctx, func() bool { return !lock.held(readyByte) }) == nil
}

func launch(ctx context.Context, lock lockFile, c *config.Config) error {
	last, err := lock.info()
	if err != nil {
		return err
	}
	program, err := os.Executable()
	if err != nil {
		return err
	}
	logPath := filepath.Join(c.State, "stack.log")
	log, err := os.OpenFile(logPath, os.O_CREATE|os.O_TRUNC|os.O_RDWR, 0o600)
	if err != nil {
		return err
	}
	defer log.Close()
	cmd := exec.Command(program, "up", "--"+OnDemandFlag, "--config", cmp.Or(c.Path, last.Config))
	cmd.Dir, cmd.Stdout, cmd.Stderr = "/", log, log
	cmd.Env = append(os.Environ(), "SLUICE_STATE="+c.State)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	if err := cmd.Start(); err != nil {
		return err
	}
	ctx, exited := context.WithCancelCause(ctx)
	defer exited(nil)
	go func() {
		_ = cmd.Wait() // its log says more than its status
		text, _ := os.ReadFile(logPath)
		_, reason, _ := bytes.CutLast(append([]byte("\n"), text...), []byte("\nsluice: "))
		exited(fmt.Errorf("cannot start Sluice: %s", cmp.Or(strings.TrimSpace(string(reason)), "see "+logPath)))
	}()
	said := notices{log: bufio.NewReader(io.NewSectionReader(log, 0, math.MaxInt64))}
	return poll(ctx, func() bool {
		defer said.relay()
		return lock.held(readyByte)
	})
}

func digest(parts ...any) string {
	return fmt.Sprintf("%x", sha256.Sum256(fmt.Append(nil, parts...)))[:16]
}

func settingsDigest(c *config.Config) string {
	policy, _ := os.ReadFile(c.Policy) // none is a setting too
	return digest(*c, policy)
}

// surroundingsDigest changes with the toolchains that a worker would show, and with an upgrade.
func surroundingsDigest() string {
	var built time.Time
	if program, err := os.Stat("/proc/self/exe"); err == nil {
		built = program.ModTime()
	}
	return digest(os.Getenv("PATH"), built.UnixNano())
}
