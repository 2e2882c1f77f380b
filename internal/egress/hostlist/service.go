package hostlist

import "strings"

// ServicePrefix starts a name that stands for one of a worker's services, as in "service:postgres".
const ServicePrefix = "service:"

// Service returns the name of the service that host stands for, if it does. A name starts with a
// letter, so that it is never taken for a port.
func Service(host string) (name string, ok bool) {
	const letters, maxService = "abcdefghijklmnopqrstuvwxyz", 64
	name, ok = strings.CutPrefix(host, ServicePrefix)
	return name, ok && name != "" && len(name) <= maxService && strings.Contains(letters, name[:1]) && strings.Trim(name, letters+"0123456789-_") == ""
}
