foreach(folder IN ITEMS common schemes keys calls payloads fleet pkcs11 commands python)
  add_subdirectory(${folder})
endforeach()
