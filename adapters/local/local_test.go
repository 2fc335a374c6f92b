package local_test

import (
	"testing"

	"scaler/adapters"
	"scaler/adapters/adaptertest"
	"scaler/adapters/local"
)

func TestContract(t *testing.T) {
	adaptertest.Contract(t, func() adapters.Adapter { return new(local.Adapter) })
}
