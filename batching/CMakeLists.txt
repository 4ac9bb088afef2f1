foreach(folder IN ITEMS common schemes keys calls payloads fleet commands python)
  add_subdirectory(${folder})
endforeach()
