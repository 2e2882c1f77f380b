package policy

import (
	"errors"
	"fmt"
	"sync"

	"cel.dev/cel-go/cel"

	"github.com/sluice/sluice/internal/shell"
)

// maxExpressionCost bounds one evaluation, in CEL's units.
const maxExpressionCost = 1_000_000

// expression is a rule's `when`.
type expression struct {
	program cel.Program
}

var celEnvironment = sync.OnceValues(func() (*cel.Env, error) {
	options := []cel.EnvOption{cel.Variable("time", cel.TimestampType), cel.Variable("env", cel.MapType(cel.StringType, cel.StringType))}
	for _, name := range []string{"agent", "role", "workspace", "target", "risk", "command", "program", "kind"} {
		options = append(options, cel.Variable(name, cel.StringType))
	}
	for _, name := range []string{"args", "operands", "tags", "hosts", "reads", "writes", "deletes"} {
		options = append(options, cel.Variable(name, cel.ListType(cel.StringType)))
	}
	return cel.NewEnv(options...)
})

func compileExpression(source string) (*expression, error) {
	environment, err := celEnvironment()
	if err != nil {
		return nil, err
	}
	tree, issues := environment.Compile(source)
	if issues.Err() != nil {
		return nil, errors.New(issues.Errors()[0].Message)
	}
	if !tree.OutputType().IsExactType(cel.BoolType) {
		return nil, fmt.Errorf("expected an expression that is true or false, found one of type %s", tree.OutputType())
	}
	program, err := environment.Program(tree, cel.CostLimit(maxExpressionCost))
	return &expression{program}, err
}

func (e *expression) holds(r *Request, c *shell.Command) (bool, error) {
	result, _, err := e.program.Eval(variables{r, c})
	if err != nil {
		return false, err
	}
	return result.Value() == true, nil
}

// variables gives an expression only what it asks for.
type variables struct {
	request *Request
	command *shell.Command
}

func (variables) Parent() cel.Activation { return nil }

func (v variables) ResolveName(name string) (any, bool) {
	r, c := v.request, v.command
	switch name {
	case "agent":
		return r.Agent, true
	case "role":
		return r.Role, true
	case "workspace":
		return r.Workspace, true
	case "target":
		return r.Target, true
	case "time":
		return r.Time, true
	case "risk":
		return string(r.Intent.RiskLevel), true
	case "command":
		return r.Intent.Command, true
	case "env":
		return r.Intent.Env, true
	case "program":
		return c.Program, true
	case "kind":
		return max(c.Kind, shell.KindRead).String(), true
	case "args":
		return c.Args, true
	case "operands":
		return c.Operands, true
	case "tags":
		return c.Tags, true
	case "hosts":
		return c.Hosts, true
	case "reads":
		return pathsOf(c, shell.OpRead), true
	case "writes":
		return pathsOf(c, shell.OpWrite), true
	case "deletes":
		return pathsOf(c, shell.OpDelete), true
	}
	return nil, false
}

func pathsOf(c *shell.Command, op shell.Op) (paths []string) {
	for _, access := range c.Accesses {
		if access.Op == op {
			paths = append(paths, access.Path)
		}
	}
	return paths
}
