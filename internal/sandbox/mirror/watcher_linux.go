package mirror

import (
	"encoding/binary"
	"fmt"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/sluice/sluice/internal/sandbox/fdio"
)

const (
	written = unix.IN_MODIFY | unix.IN_CLOSE_WRITE
	watched = written | unix.IN_ATTRIB | unix.IN_CREATE | unix.IN_DELETE | unix.IN_MOVE | unix.IN_DELETE_SELF | unix.IN_MOVE_SELF | unix.IN_EXCL_UNLINK
)

// watcher tells which folders have changed.
type watcher struct {
	events *os.File
	buf    []byte
	// folders is by watch. A folder that was moved has two names for a moment.
	folders map[int][]*folder
}

func newWatcher() (*watcher, error) {
	fd, err := unix.InotifyInit1(unix.IN_CLOEXEC)
	if err != nil {
		return nil, fmt.Errorf("watch for changes: %w (see the sysctl fs.inotify.max_user_instances)", err)
	}
	return &watcher{fdio.Pollable(fd, "inotify"), make([]byte, 64<<10), map[int][]*folder{}}, nil
}

// add makes the open folder source the one that f watches.
func (w *watcher) add(f *folder, source int) error {
	var watch int
	var failed error
	if fdio.With(w.events, func(fd int) error {
		watch, failed = unix.InotifyAddWatch(fd, fmt.Sprint("/proc/self/fd/", source), watched)
		return nil
	}) != nil {
		return os.ErrClosed
	} else if failed != nil {
		return fmt.Errorf("watch %s: %w (see the sysctl fs.inotify.max_user_watches)", f.path, failed)
	}
	if watch != f.watch {
		w.remove(f)
		f.watch, w.folders[watch] = watch, append(w.folders[watch], f)
	}
	return nil
}

func (w *watcher) remove(f *folder) {
	watch := f.watch
	f.watch = 0
	if w.folders[watch] = slices.DeleteFunc(w.folders[watch], func(other *folder) bool { return other == f }); len(w.folders[watch]) == 0 {
		delete(w.folders, watch)
		// The kernel may have ended it already.
		_ = fdio.With(w.events, func(fd int) error { _, err := unix.InotifyRmWatch(fd, uint32(watch)); return err })
	}
}

// next waits for changes. It marks the files that were written, since their times may be too coarse to tell.
func (w *watcher) next() (map[*folder]bool, error) {
	n, err := w.events.Read(w.buf)
	changed := map[*folder]bool{}
	for rest := w.buf[:n]; len(rest) > 0; {
		var event unix.InotifyEvent
		if _, err := binary.Decode(rest, binary.NativeEndian, &event); err != nil {
			return nil, err
		}
		name := unix.ByteSliceToString(rest[unix.SizeofInotifyEvent:][:event.Len])
		rest = rest[unix.SizeofInotifyEvent+event.Len:]
		folders := w.folders[int(event.Wd)]
		if event.Mask&unix.IN_Q_OVERFLOW != 0 {
			for _, some := range w.folders {
				folders = append(folders, some...)
			}
		}
		for _, f := range folders {
			if changed[f] = true; event.Mask&unix.IN_MOVE_SELF != 0 {
				f.markBelow(changed) // it may be back, after they were looked for in vain
			}
			if e := f.entries[name]; e != nil && event.Mask&written != 0 {
				e.written = true
			}
		}
	}
	return changed, err
}

func (f *folder) markBelow(changed map[*folder]bool) {
	for _, e := range f.entries {
		if e.folder != nil {
			changed[e.folder] = true
			e.folder.markBelow(changed)
		}
	}
}
