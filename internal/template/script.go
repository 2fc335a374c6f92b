package template

import (
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"

	"mvdan.cc/sh/v3/syntax"

	"scaler/queue/sweep"
)

// dialects has the shells whose scripts are recognised. Those with none quote differently.
var dialects = map[string]syntax.LangVariant{
	"sh": syntax.LangBash, "dash": syntax.LangBash, "ash": syntax.LangBash, "bash": syntax.LangBash,
	"ksh": syntax.LangBash, "mksh": syntax.LangMirBSDKorn, "zsh": syntax.LangZsh,
	"csh": 0, "tcsh": 0, "fish": 0,
}

var (
	scriptOption = regexp.MustCompile(`^-[A-Za-z]*c[A-Za-z]*$`)
	takesValue   = regexp.MustCompile(`^([-+][A-Za-z]*[oO]|--rcfile|--init-file)$`)
)

// findScript returns which argument is the script of a `sh -c`, or -1. The shell may follow a
// wrapper, as in `apptainer exec x.sif bash -c`.
func findScript(argv []string) (shell string, position int) {
	for i, arg := range argv {
		if _, isShell := dialects[path.Base(arg)]; !isShell {
			continue
		}
		hasScript := false
		for i++; i < len(argv) && (strings.HasPrefix(argv[i], "-") || strings.HasPrefix(argv[i], "+")); i++ {
			hasScript = hasScript || scriptOption.MatchString(argv[i])
			if argv[i] == "--" || argv[i] == "-" { // what follows is no option, whatever it starts with
				i++
				break
			} else if takesValue.MatchString(argv[i]) {
				i++
			}
		}
		if hasScript && i < len(argv) {
			return path.Base(arg), i
		}
	}
	return "", -1
}

// context is how a shell reads the place where a placeholder stands.
type context struct {
	before, after string // what a variable needs around it there, to be one word
	arithmetic    bool
	problem       string
}

var (
	unquoted     = context{before: `"`, after: `"`}
	doubleQuoted = context{}
	singleQuoted = context{before: `'"`, after: `"'`}
	dollarQuoted = context{before: `'"`, after: `"$'`}
	arithmetic   = context{arithmetic: true}
)

// script compiles a shell script. No value is ever written into its text: each is assigned to a
// variable ahead of it, and placeholders become that variable, quoted to suit where they stand.
func (s Scope) script(shell, text string) (sweep.Template, error) {
	found, err := s.find(text)
	if err != nil {
		return nil, err
	}
	contexts, err := contextsOf(shell, text, slices.DeleteFunc(slices.Clone(found), func(p placeholder) bool { return p.escaped }))
	if err != nil {
		return nil, err
	}
	var assignments sweep.Template
	assigned := map[int]int{} // by field, its value's place in assignments
	body := rewrite(text, found, func(p placeholder) sweep.Template {
		variable, at := fmt.Sprintf("_scaler%d", p.field+1), contexts[p.start]
		if _, done := assigned[p.field]; !done {
			assigned[p.field] = len(assignments) + 1
			assignments = append(assignments, sweep.Part{Text: variable + "="}, sweep.Part{Form: sweep.Quoted, Field: p.field}, sweep.Part{Text: "; "})
		}
		if at.arithmetic {
			assignments[assigned[p.field]].Form = sweep.Integer
		}
		return sweep.Template{{Text: at.before + "${" + variable + "}" + at.after}}
	})
	return append(assignments, body...), nil
}

// contextsOf returns the context of each placeholder, by where it starts.
func contextsOf(shell, text string, found []placeholder) (map[int]context, error) {
	if len(found) == 0 {
		return nil, nil
	}
	if dialects[shell] == 0 {
		return nil, fmt.Errorf("a value cannot be put safely into a %s script: use bash, or read $SCALER_PARAM_<NAME> and $SCALER_INDEX", shell)
	}
	masked := []byte(text)
	for _, p := range found {
		copy(masked[p.start:p.end], "$"+strings.Repeat("_", p.end-p.start-1))
	}
	file, err := syntax.NewParser(syntax.Variant(dialects[shell])).Parse(strings.NewReader(string(masked)), "")
	if err != nil {
		return nil, fmt.Errorf("the script is not valid shell, at %w", err)
	}
	contexts := map[int]context{}
	for _, p := range found {
		at := contextAt(file, p.start)
		if backslashes := p.start - len(strings.TrimRight(text[:p.start], `\`)); backslashes%2 == 1 && at != singleQuoted {
			at.problem = "follows a backslash: double the backslash or, to pass the braces as they are, double those"
		}
		if at.problem != "" {
			return nil, fmt.Errorf("%s %s", text[p.start:p.end], at.problem)
		}
		contexts[p.start] = at
	}
	return contexts, nil
}

// contextAt walks down to an offset. Each node around it overrules those further out.
func contextAt(file *syntax.File, offset int) context {
	at := unquoted
	around := func(node syntax.Node) bool {
		return int(node.Pos().Offset()) <= offset && offset < int(node.End().Offset())
	}
	inArithmetic := func(expressions ...syntax.ArithmExpr) {
		for _, expression := range expressions {
			if expression != nil && around(expression) {
				at = arithmetic
			}
		}
	}
	quote := func(inner context) {
		inner.arithmetic = at.arithmetic
		at = inner
	}
	syntax.Walk(file, func(node syntax.Node) bool {
		if redirect, ok := node.(*syntax.Redirect); ok && redirect.Hdoc != nil && around(redirect.Hdoc) {
			if at = doubleQuoted; redirect.Word.Lit() == "" || strings.Contains(redirect.Word.Lit(), `\`) {
				at.problem = "is in a here-document whose quoted delimiter keeps values out: unquote it, or read $SCALER_PARAM_<NAME>"
			}
		}
		if node == nil || !around(node) {
			return true // a here-document lies outside the nodes that lead to it
		}
		switch node := node.(type) {
		case *syntax.SglQuoted:
			if quote(singleQuoted); node.Dollar {
				quote(dollarQuoted)
			}
		case *syntax.DblQuoted:
			quote(doubleQuoted)
		case *syntax.CmdSubst, *syntax.ProcSubst:
			quote(unquoted)
		case *syntax.ArithmExp, *syntax.ArithmCmd, *syntax.LetClause, *syntax.CStyleLoop:
			at = arithmetic
		case *syntax.BinaryTest:
			if numericTest.MatchString(node.Op.String()) {
				at.arithmetic = true
			}
		case *syntax.Assign:
			inArithmetic(node.Index)
		case *syntax.ArrayElem:
			inArithmetic(node.Index)
		case *syntax.ParamExp:
			if inArithmetic(node.Index); node.Slice != nil {
				inArithmetic(node.Slice.Offset, node.Slice.Length)
			}
		}
		return true
	})
	return at
}

var numericTest = regexp.MustCompile(`^-(eq|ne|lt|le|gt|ge)$`)
