package plan

import (
	"bytes"
	"encoding/json"
	"errors"
	"reflect"

	"github.com/safereconcile/safereconcile/merge/internal/clone"
	"github.com/safereconcile/safereconcile/merge/internal/fault"
)

// Encode returns v as JSON.
func Encode(v reflect.Value) (string, error) {
	// A copy, since marshal methods may cache in their receiver, as Quantity's can.
	v, err := clone.Value(v)
	if err != nil {
		return "", err
	}
	text, err := encode(v)
	return string(text), err
}

func encode(v reflect.Value) ([]byte, error) {
	var text bytes.Buffer
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	err := viaJSON(v.Type(), "marshal", func() error { return encoder.Encode(v.Addr().Interface()) })
	return bytes.TrimSuffix(text.Bytes(), []byte("\n")), err
}

// Unpack returns an addressable interface that holds the untyped data in a Raw value.
func Unpack(raw reflect.Value) (reflect.Value, error) {
	var data any
	raw, err := clone.Value(raw)
	if err == nil {
		err = viaJSON(raw.Type(), "marshal", func() error {
			marshal := func() ([]byte, error) { return encode(raw) } // a list of them
			if own, ok := raw.Addr().Interface().(json.Marshaler); ok {
				marshal = own.MarshalJSON
			}
			text, err := marshal()
			if err != nil || len(text) == 0 {
				return err
			}
			decoder := json.NewDecoder(bytes.NewReader(text))
			decoder.UseNumber()
			if err := decoder.Decode(&data); err != nil || !decoder.More() {
				return err
			}
			return errors.New("text follows the value")
		})
	}
	return reflect.ValueOf(&data).Elem(), err
}

// Pack is the reverse of Unpack.
func Pack(raw, data reflect.Value) error {
	text, err := encode(data)
	if err != nil {
		return err
	}
	raw.SetZero()
	return viaJSON(raw.Type(), "unmarshal", func() error { return json.Unmarshal(text, raw.Addr().Interface()) })
}

// viaJSON leaves out call's own error, which may quote the value.
func viaJSON(t reflect.Type, method string, call func() error) error {
	var err error
	if panicked := fault.Contain(t, method, func() { err = call() }); panicked != nil || err == nil {
		return panicked
	}
	return fault.New("this %s has no valid JSON form to compare or merge it by; correct the value or the option", t)
}
