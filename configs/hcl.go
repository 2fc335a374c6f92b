package configs

import (
	"bytes"
	"cmp"
	"regexp"
	"slices"
	"strings"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
)

// interpolation matches what HCL would evaluate inside a string. Here it is the shell's, or plain text.
var interpolation = regexp.MustCompile(`\$?\$\{|%?%\{`)

type hclReader struct {
	*mistakes
	source []byte
}

func readHCL(source []byte, m *mistakes) *node {
	source = interpolation.ReplaceAllFunc(source, func(match []byte) []byte { return []byte{match[0], match[0], '{'} })
	r := hclReader{m, source}
	if r.nestsTooDeeply() {
		return nil
	}
	file, problems := hclsyntax.ParseConfig(source, m.path, hcl.InitialPos)
	if problems.HasErrors() {
		r.syntaxError(problems[0])
		return nil
	}
	return r.body(file.Body.(*hclsyntax.Body), 1)
}

// nestsTooDeeply is checked first, since the parser recurses without limit.
func (r hclReader) nestsTooDeeply() bool {
	tokens, _ := hclsyntax.LexConfig(r.source, r.path, hcl.InitialPos) // the parser reports the same
	depth := 0
	for _, token := range tokens {
		switch token.Type {
		case hclsyntax.TokenOBrace, hclsyntax.TokenOBrack, hclsyntax.TokenOParen:
			depth++
		case hclsyntax.TokenCBrace, hclsyntax.TokenCBrack, hclsyntax.TokenCParen:
			depth = max(0, depth-1)
		}
		if depth > maxNesting {
			r.add(token.Range.Start.Line, "brackets may nest %d deep at most", maxNesting)
			return true
		}
	}
	return false
}

var (
	unquotedValue = regexp.MustCompile(`^\s*([\w-]+)\s*=\s*([\w~/.:][^\s"'\[{#]*)\s*(#.*)?$`)
	yamlLine      = regexp.MustCompile(`^\s*[\w-]+:(\s|$)`)
)

func (r hclReader) syntaxError(problem *hcl.Diagnostic) {
	line, lines := problem.Subject.Start.Line, bytes.Split(r.source, []byte("\n"))
	text, remedy := string(lines[min(line, len(lines))-1]), problem.Detail
	if m := unquotedValue.FindStringSubmatch(text); m != nil && !strings.Contains(problem.Summary, "redefined") {
		remedy = "write " + m[1] + ` = "` + m[2] + `"`
	} else if yamlLine.MatchString(text) {
		remedy = "HCL is written key = value; if this is YAML, end the file's name in .yaml"
	}
	r.add(line, "%s: %s", strings.ToLower(problem.Summary), remedy)
}

// body turns the blocks `pool "NAME"` into the table that YAML has under pools.
func (r hclReader) body(body *hclsyntax.Body, line int) *node {
	result, pools := &node{line: line, kind: table}, &node{kind: table}
	for name, attribute := range body.Attributes {
		result.fields = append(result.fields, field{name, attribute.NameRange.Start.Line, r.expression(attribute.Expr)})
	}
	for _, block := range body.Blocks {
		at := block.TypeRange.Start.Line
		switch isPool := asKey(block.Type) == "pool"; {
		case isPool && len(block.Labels) == 1:
			pools.fields = append(pools.fields, field{block.Labels[0], at, r.body(block.Body, at)})
		case isPool:
			r.add(at, `a pool has one name: write pool "NAME" { ... }`)
		case len(block.Labels) > 0:
			r.add(at, `there is no block %q: did you mean pool %q?`, block.Type, block.Labels[0])
		default:
			result.fields = append(result.fields, field{block.Type, at, r.body(block.Body, at)})
		}
	}
	if pools.fields != nil {
		result.fields = append(result.fields, field{"pools", pools.fields[0].line, pools})
	}
	slices.SortFunc(result.fields, func(a, b field) int { return cmp.Compare(a.line, b.line) })
	return result
}

var plainValue = regexp.MustCompile(`^[\w.+-]+$`)

func (r hclReader) expression(expression hclsyntax.Expression) *node {
	result := &node{line: expression.Range().Start.Line, kind: scalar}
	switch e := expression.(type) {
	case *hclsyntax.TemplateExpr:
		value, _ := e.Value(nil) // nothing in it is left to evaluate
		result.text = value.AsString()
	case *hclsyntax.TupleConsExpr:
		result.kind = list
		for _, item := range e.Exprs {
			result.items = append(result.items, r.expression(item))
		}
	case *hclsyntax.ObjectConsExpr:
		result.kind = table
		for _, item := range e.Items {
			key := r.expression(item.KeyExpr.(*hclsyntax.ObjectConsKeyExpr).Wrapped)
			result.fields = append(result.fields, field{key.text, key.line, r.expression(item.ValueExpr)})
		}
	default:
		if result.text = string(expression.Range().SliceBytes(r.source)); result.text == "null" {
			result.kind = nothing
		} else if !plainValue.MatchString(result.text) {
			r.add(result.line, "%.40q is an expression, and none is evaluated: write the value itself, in quotes if it is text", result.text)
		}
	}
	return result
}
