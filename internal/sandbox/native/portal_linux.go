package native

import (
	"encoding/json/v2"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/sluice/sluice/internal/sandbox/fdio"
	"github.com/sluice/sluice/internal/sandbox/portal"
)

// listen has the zygote open a socket in the sandbox's namespaces. Its connections then reach the
// worker with no relay between.
func (s *box) listen(at portal.Address) (net.Listener, error) {
	if err := fdio.With(s.zygote, func(fd int) error { return send(fd, at) }); err != nil {
		return nil, err
	}
	var answer reply
	fds, err := receive(s.zygote, &answer)
	if err != nil {
		return nil, fmt.Errorf("the sandbox has ended: %w", err)
	} else if len(fds) == 0 {
		return nil, errors.New(answer.Error)
	}
	return portal.Adopt(fds[0])
}

// openPortal answers the worker's message. An error means that the worker has let go.
func (c *cell) openPortal() error {
	buf := make([]byte, 2*unix.PathMax)
	n, _, err := fdio.Receive(c.worker, buf)
	if err != nil {
		return err
	}
	var at portal.Address
	if err := json.Unmarshal(buf[:n], &at, rawStrings()); err != nil {
		return err
	}
	socket, err := portal.Listen(at, &c.Plan, c.Landlock, func(path string) error { return c.makeScratchDirs(filepath.Dir(path)) })
	if err == nil {
		defer unix.Close(socket)
		if at.Network == "unix" {
			err = os.Lchown(at.Address, c.id.outerUID, c.id.outerGID)
		}
	}
	if err != nil {
		return send(c.worker, failure(err))
	}
	return send(c.worker, reply{}, socket)
}
