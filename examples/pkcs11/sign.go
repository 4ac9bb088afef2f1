// Signs standard input with an RSA or ECDSA key that the gpussl daemon holds:
//
//	sign MODULE NAME <message >signature
//
// The signature is of the SHA-256 digest, in the form that openssl dgst -verify takes.
package main

import (
	"encoding/asn1"
	"errors"
	"fmt"
	"io"
	"math/big"
	"os"

	"github.com/miekg/pkcs11"
)

// find returns the private keys of that name and type, of which there is one at most.
func find(module *pkcs11.Ctx, session pkcs11.SessionHandle, name string, keyType uint) ([]pkcs11.ObjectHandle, error) {
	err := module.FindObjectsInit(session, []*pkcs11.Attribute{
		pkcs11.NewAttribute(pkcs11.CKA_CLASS, pkcs11.CKO_PRIVATE_KEY),
		pkcs11.NewAttribute(pkcs11.CKA_KEY_TYPE, keyType),
		pkcs11.NewAttribute(pkcs11.CKA_LABEL, name),
	})
	if err != nil {
		return nil, err
	}
	defer module.FindObjectsFinal(session)
	keys, _, err := module.FindObjects(session, 1)
	return keys, err
}

// inDER takes an ECDSA signature as PKCS#11 has it, with r and s side by side.
func inDER(raw []byte) ([]byte, error) {
	r, s := new(big.Int).SetBytes(raw[:len(raw)/2]), new(big.Int).SetBytes(raw[len(raw)/2:])
	return asn1.Marshal([]*big.Int{r, s})
}

func signIn(module *pkcs11.Ctx, session pkcs11.SessionHandle, name string, message []byte) ([]byte, error) {
	mechanisms := map[uint]uint{pkcs11.CKK_RSA: pkcs11.CKM_SHA256_RSA_PKCS, pkcs11.CKK_EC: pkcs11.CKM_ECDSA_SHA256}
	for keyType, mechanism := range mechanisms {
		keys, err := find(module, session, name, keyType)
		if err != nil {
			return nil, err
		}
		if len(keys) == 0 {
			continue
		}
		if err := module.SignInit(session, []*pkcs11.Mechanism{pkcs11.NewMechanism(mechanism, nil)}, keys[0]); err != nil {
			return nil, err
		}
		signature, err := module.Sign(session, message)
		if err != nil || keyType == pkcs11.CKK_RSA {
			return signature, err
		}
		return inDER(signature)
	}
	return nil, fmt.Errorf("this user may use no RSA or ECDSA key named %s", name)
}

func run(arguments []string) error {
	if len(arguments) != 2 {
		return errors.New("usage: sign MODULE NAME <message >signature")
	}
	message, err := io.ReadAll(os.Stdin)
	if err != nil {
		return err
	}
	module := pkcs11.New(arguments[0])
	if module == nil {
		return fmt.Errorf("cannot load %s", arguments[0])
	}
	defer module.Destroy()
	if err := module.Initialize(); err != nil {
		return err
	}
	defer module.Finalize()
	session, err := module.OpenSession(0, pkcs11.CKF_SERIAL_SESSION)
	if err != nil {
		return err
	}
	signature, err := signIn(module, session, arguments[1], message)
	if err != nil {
		return err
	}
	_, err = os.Stdout.Write(signature)
	return err
}

func main() {
	if err := run(os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}
