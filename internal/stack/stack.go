// Package stack runs NATS, a dispatcher and a worker in one process, and lets commands find that
// process or start one that they share.
package stack

import "errors"

// ErrOtherSettings comes with the [Info] of an on-demand stack that should make way for new settings, and is busy.
var ErrOtherSettings = errors.New("a stack with other settings is still at work in this state folder; try again when its jobs have ended: " +
	"`sluice jobs` lists them, and `sluice cancel ID` stops one")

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
