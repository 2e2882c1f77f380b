// Package stack runs NATS, a dispatcher and a worker in one process, and lets commands find that
// process or start one that they share.
package stack

// Info describes the stack of a state folder.
type Info struct {
	URL    string `json:"url"`
	HTTP   string `json:"http,omitzero"`
	Worker string `json:"worker"`
	// Name and Config are the flags of the last `sluice up`, which a stack started on demand keeps to.
	Name   string `json:"name,omitzero"`
	Config string `json:"config,omitzero"`
	// OnDemand is set on a stack that a command started, and that exits when idle.
	OnDemand bool `json:"on_demand,omitzero"`
	// Settings and Surroundings are digests of the config, and of the program and its PATH.
	Settings     string `json:"settings"`
	Surroundings string `json:"surroundings"`
}
