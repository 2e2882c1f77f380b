package policy

import (
	"github.com/sluice/sluice/internal/shell"
	"github.com/sluice/sluice/internal/yamlfile"
	"github.com/sluice/sluice/wire"
)

// formatVersion is the newest policy format that this build reads.
const formatVersion = 1

// policyFile is a policy as it is written. A test holds schemas/policy.schema.json to these types.
type policyFile struct {
	Version    int
	StandAlone bool `yaml:"stand_alone"`
	Disable    []string
	Programs   map[string]*shell.Program
	Roles      map[string]roleEntry
	Agents     map[string]agentEntry
	Rules      []ruleEntry
	Effects    []effectEntry
	Tests      []testEntry
}

type roleEntry struct {
	Runs    []string
	Writes  []string
	Network *bool
	Discard *bool
	Tools   []string
	Groups  []string
	Limits  limitsEntry
}

type agentEntry struct {
	Provides []string
	Limits   limitsEntry
}

type limitsEntry struct {
	Concurrency *int
	Background  *int
	Rate        *int
	Per         yamlfile.Duration
}

// RuleHead is what rules on commands and rules on effects both say.
type RuleHead struct {
	Name     string
	Decision wire.Decision
	Reason   string
	Instead  string
}

// RequestMatch holds the conditions on who asks, where and when.
type RequestMatch struct {
	Agents     []string
	Roles      []string
	Workspaces []string
	Targets    []string
	Risk       []string
	Tools      []string
	Hours      *hoursEntry
}

type hoursEntry struct {
	Days     []string
	From, To string
	Zone     string
	Outside  bool
}

type ruleEntry struct {
	RuleHead      `yaml:",inline"`
	Match         commandMatch
	Tier          wire.Tier
	Profile       string
	Timeout       yamlfile.Duration
	Hosts         []string
	Addresses     []string
	SSHAgent      bool     `yaml:"ssh_agent"`
	HostWrites    []string `yaml:"host_writes"`
	Privileged    bool
	Overrides     []string
	UnlessAllowed bool `yaml:"unless_allowed"`
	Remember      *bool
	Examples      examplesEntry
}

type commandMatch struct {
	RequestMatch    `yaml:",inline"`
	Programs        []string
	Subcommands     []string
	Args            []string
	OnlyArgs        []string `yaml:"only_args"`
	Flags           []string
	Kinds           []string
	Tags            []string
	Reads           []string
	Writes          []string
	Deletes         []string
	Chmods          []string
	RecursiveChmods []string `yaml:"recursive_chmods"`
	Reaches         []string
	When            string
}

type examplesEntry struct {
	Match   []string
	NoMatch []string `yaml:"no_match"`
}

type effectEntry struct {
	RuleHead `yaml:",inline"`
	Match    effectMatch
}

type effectMatch struct {
	RequestMatch `yaml:",inline"`
	Paths        []string
	Changes      []wire.ChangeKind
	MoreThan     int `yaml:"more_than"`
	Detect       string
}

type testEntry struct {
	Command   string
	Agent     string
	Role      string
	Workspace string
	Target    string
	Time      string
	Expect    wire.Decision
	Tier      wire.Tier
	Rule      string
}
