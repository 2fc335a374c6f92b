package input

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"unicode/utf8"

	"scaler/queue/client"
)

// JSONLines reads a row from each line, which is an object. All must have the keys of the first.
// A string is passed as its text, null as nothing, and anything else as it is written.
func JSONLines(r io.Reader) (*client.RowSet, error) {
	var rows *client.RowSet
	err := eachLine(r, func(line string) error {
		if !utf8.ValidString(line) { // the decoder would replace those bytes without a word
			return errors.New("JSON cannot be read as raw bytes: name the file's --encoding")
		}
		var object map[string]json.RawMessage
		err := json.Unmarshal([]byte(line), &object)
		if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
			return fmt.Errorf("column %d: %w: each line must be one object in plain JSON, without NaN, comments or a last comma", syntax.Offset, err)
		} else if len(object) == 0 {
			return fmt.Errorf(`each line must be one JSON object, such as {"alpha": 0.5}, and this is %.40q`, line)
		}
		if rows == nil {
			rows = client.NewTable(slices.Sorted(maps.Keys(object)))
		}
		values := make([]string, len(rows.Fields))
		for i, field := range rows.Fields {
			raw, ok := object[field]
			if !ok || len(object) != len(values) {
				return fmt.Errorf("its keys are %s, but those of the first line are %s: give every line the same",
					strings.Join(slices.Sorted(maps.Keys(object)), ", "), strings.Join(rows.Fields, ", "))
			}
			if raw[0] != '"' && raw[0] != 'n' {
				values[i] = string(raw)
			} else if err := json.Unmarshal(raw, &values[i]); err != nil {
				return err
			}
		}
		return rows.Add(values)
	})
	return finish(rows, err)
}
