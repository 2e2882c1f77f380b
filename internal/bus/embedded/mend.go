package embedded

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/sluice/sluice/internal/statefile"
)

const (
	mendInterval = time.Second
	// roomBytes is the free space at which a restart is worth trying.
	roomBytes = 4 << 20
)

// stopsStoring reports whether a line of the server's log says that a stream, or all of JetStream,
// takes no more writes. It has no other way to tell, and stays so until it is restarted.
func stopsStoring(line string) bool {
	return strings.Contains(line, "critical write error") || strings.Contains(line, "Critical write error") ||
		strings.Contains(line, "will be DISABLED") || strings.Contains(line, "no space left on device")
}

// mend restarts the server after a failed write, once its disk has room again. Clients reconnect.
func (s *Server) mend(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-s.log.unwritten:
		}
		s.log.log.Error("NATS cannot write, so no job can start or end until its disk has room", "folder", s.storeDir())
		for mended := false; !mended; {
			select {
			case <-ctx.Done():
				return
			case <-time.After(mendInterval):
				mended = s.hasRoom() && s.restart()
			}
		}
	}
}

func (s *Server) hasRoom() bool {
	probe := filepath.Join(s.storeDir(), "probe")
	defer os.Remove(probe)
	return statefile.Write(probe, make([]byte, roomBytes)) == nil
}

func (s *Server) restart() bool {
	s.changing.Lock()
	defer s.changing.Unlock()
	shutDown(s.current.Load())
	select {
	case <-s.log.unwritten: // the old server's last words
	default:
	}
	if err := s.start(); err != nil {
		s.log.log.Error("cannot restart NATS; trying again", "error", err)
		return false
	}
	s.log.log.Info("NATS has been restarted, and can write again")
	return true
}
