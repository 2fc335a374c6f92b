// Package codec is the one CBOR dialect of the ledger, the wire and the spool.
package codec

import (
	"io"
	"math"

	"github.com/fxamacker/cbor/v2"
)

var (
	encoding = must(cbor.EncOptions{Time: cbor.TimeRFC3339NanoUTC, Sort: cbor.SortBytewiseLexical}.EncMode())
	decoding = must(cbor.DecOptions{
		UTF8:             cbor.UTF8DecodeInvalid, // file names and variables are bytes
		MaxArrayElements: math.MaxInt32,
		// Data from a later version is refused rather than half understood.
		ExtraReturnErrors: cbor.ExtraDecErrorUnknownField,
	}.DecMode())
)

// Marshal encodes v. It panics on a type that CBOR cannot hold, which is a programming error.
func Marshal(v any) []byte { return must(encoding.Marshal(v)) }

// Unmarshal decodes data into v.
func Unmarshal(data []byte, v any) error { return decoding.Unmarshal(data, v) }

// NewDecoder reads values that were written one after another.
func NewDecoder(r io.Reader) *cbor.Decoder { return decoding.NewDecoder(r) }

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}
