package clickhousetest

import "os"

// Signal sends a signal to the server, such as one that pauses it.
func (s *Server) Signal(signal os.Signal) error { return s.process.Signal(signal) }
