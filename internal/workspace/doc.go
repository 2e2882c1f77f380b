// Package workspace turns what a command wrote to an overlay into a transaction on a folder:
// a list of changes, a patch, a journalled commit and an undo record.
//
// A job goes NewLayer, Begin, (the command runs), Stage, Prepare, Apply, Finish, Discard. In
// place of Prepare or Apply it may Keep or Hold. The caller lets one job at a time write,
// commit or undo; NewLayer, Discard, Diff and Prune may run at any time.
//
// docs/workspaces.md describes the behaviour and the stored format.
package workspace

import (
	"errors"
	"fmt"
	"strings"
	"time"
)

// The retention that zero [Options] stand for.
const (
	DefaultMaxAge   = 7 * 24 * time.Hour
	DefaultMaxBytes = 5 << 30
)

// Options configure a workspace.
type Options struct {
	// Protected lists host paths that may lie under the workspace, and that no commit or undo
	// may touch, move or remove.
	Protected []string
	// MaxAge and MaxBytes bound the history.
	MaxAge   time.Duration
	MaxBytes int64
}

// Job names a job.
type Job struct{ Agent, ID string }

// String is also the name of the job's record.
func (j Job) String() string { return j.Agent + "." + j.ID }

var (
	// ErrLocked means that another process serves the folder.
	ErrLocked = errors.New("the workspace is in use by another Sluice process")
	// ErrExpired means that retention has removed the job's record.
	ErrExpired = errors.New("the job's record has expired from the undo history")
	// ErrNoRecord means that the job changed nothing here, or is not known.
	ErrNoRecord = errors.New("the job has no recorded changes")
	// ErrNothingToUndo means that the job applied no change here.
	ErrNothingToUndo = errors.New("there is nothing to undo")
	// ErrProtected means that a change reaches one of [Options.Protected].
	ErrProtected = errors.New("the change would touch Sluice's own files")
	// ErrTooDeep means that a changed path is longer than [MaxPathBytes].
	ErrTooDeep = errors.New("a changed path is longer than the limit of 16 KiB")
	// ErrNotRegular means that content was asked of a folder, symlink or FIFO.
	ErrNotRegular = errors.New("not a regular file")
)

// MaxPathBytes bounds the length of a changed path, and so the depth of a changed tree.
const MaxPathBytes = 16 << 10

// ConflictError says that someone else has changed paths that a commit or undo needs.
type ConflictError struct {
	// Paths are sorted, and spelled as in the list of changes.
	Paths []string
}

func (e *ConflictError) Error() string {
	const named = 20
	shown := fmt.Sprintf("%q", e.Paths[:min(named, len(e.Paths))])
	text := "changed by someone else in the meantime: " + strings.Trim(shown, "[]")
	if len(e.Paths) > named {
		text += fmt.Sprintf(" and %d more", len(e.Paths)-named)
	}
	return text
}
