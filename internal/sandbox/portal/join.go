package portal

import (
	"io"
	"net"
	"sync/atomic"
)

// Join passes bytes and ends between two connections that have CloseWrite, and closes them once both
// directions are done or one has failed. It returns when far has sent all it will.
func Join(near, far net.Conn) {
	var halves atomic.Int32
	pass := func(to, from net.Conn) {
		_, err := io.Copy(to, from)
		if err == nil {
			err = to.(interface{ CloseWrite() error }).CloseWrite()
		}
		if err == nil && halves.Add(1) < 2 {
			return
		}
		for _, conn := range []net.Conn{near, far} {
			if stream, ok := conn.(interface{ Reset() error }); ok && err != nil {
				_ = stream.Reset() // fails only with its link
			}
			conn.Close()
		}
	}
	go pass(far, near)
	pass(near, far)
}
